"""A bidirectional LSTM over learned word embeddings (Xu et al. 2018, section 3.2).

MirrorGAN's STEM, the semantic text embedding module (Qiao et al. 2019, section 3.1), is this encoder together with
the generator's conditioning augmentation.
"""

import torch
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.text.encoder import Embedded, TextEncoder, TextFeatures


def both_ways(ahead: nn.LSTM, back: nn.LSTM, embedded: Tensor, mask: Tensor) -> TextFeatures:
    """Of word vectors [B, T, E]. Two plain LSTMs equal one on packed sequences, and have fast CPU kernels."""
    last = mask.sum(dim=1, keepdim=True) - 1  # [B, 1]
    positions = torch.arange(mask.shape[1], device=mask.device)
    mirrored = torch.where(mask, last - positions, positions)[..., None]  # reverses the words, not the padding
    forwards = ahead(embedded)[0]
    backwards = back(embedded.take_along_dim(mirrored, dim=1))[0].take_along_dim(mirrored, dim=1)
    sentence = torch.cat([forwards.take_along_dim(last[..., None], dim=1)[:, 0], backwards[:, 0]], dim=-1)
    return TextFeatures(sentence, torch.cat([forwards, backwards], dim=-1) * mask[..., None], mask)


class BiLSTM(TextEncoder):
    """The text encoder of AttnGAN and of MirrorGAN's STEM: word features w and the sentence vector s."""

    reads_embeddings = True

    def __init__(self, settings: Embedded, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(vocabulary), settings.embedding)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.dropout = nn.Dropout(settings.dropout)
        self.ahead = nn.LSTM(settings.embedding, settings.width // 2, batch_first=True)
        self.back = nn.LSTM(settings.embedding, settings.width - settings.width // 2, batch_first=True)

    def forward(self, text: Text) -> TextFeatures:
        return self._encode(self.embedding(text.ids), text.mask)

    def from_embeddings(self, embedded: Tensor, mask: Tensor) -> TextFeatures:
        self.ahead.train()  # cuDNN has no backward pass otherwise; one layer has no dropout, so nothing else changes
        self.back.train()
        return self._encode(embedded, mask)

    def _encode(self, embedded: Tensor, mask: Tensor) -> TextFeatures:
        return both_ways(self.ahead, self.back, self.dropout(embedded), mask)
