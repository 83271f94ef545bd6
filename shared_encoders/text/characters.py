"""char-CNN-RNN (Reed et al. 2016, "Learning Deep Representations of Fine-Grained Visual Descriptions")."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.text.encoder import Embedded, TextEncoder, TextFeatures

LETTER_WIDTH = 64
KERNEL = 4
POOL = 3
LONGEST_WORD = 32  # bytes
CHUNK = 512


def _spelled(captions: Sequence[Sequence[str]], device: torch.device) -> tuple[Tensor, Tensor]:
    """UTF-8 bytes [B, L], with a space after each word and 0 as padding; and each byte's word [B, L], or -1."""
    spelled = [[word.encode()[:LONGEST_WORD] + b" " for word in words] for words in captions]
    letters = [torch.tensor(list(b"".join(words))) for words in spelled]
    owners = [torch.tensor([number for number, word in enumerate(words) for _ in word]) for words in spelled]
    return pad_sequence(letters, True).to(device), pad_sequence(owners, True, -1).to(device)


def _convolved(convolution: nn.Module, features: Tensor, present: Tensor) -> Tensor:
    """[B, C, L], kept at zero past each caption's end, so that a caption's features ignore its batch mates."""
    return convolution(F.pad(features * present, (1, KERNEL - 2))).relu() * present


class CharCnnRnn(TextEncoder):
    """Three temporal convolutions over characters, a recurrent layer over their output, and its mean state.

    The paper has no word features. Here a word's are the first convolution's and the recurrent layer's, at its letters.
    `embedding` is the first convolution's view of each word alone; it is worked out anew whenever weights are loaded.
    """

    reads_unknown_words = True

    def __init__(self, settings: Embedded, vocabulary: Vocabulary) -> None:
        super().__init__()
        channels = settings.embedding
        width = settings.width
        self.vocabulary = vocabulary
        self.letters = nn.Embedding(256, LETTER_WIDTH)
        self.first = nn.Conv1d(LETTER_WIDTH, channels, KERNEL)
        self.later = nn.ModuleList(nn.Conv1d(channels, outputs, KERNEL) for outputs in (channels, width))
        self.recurrent = nn.GRU(width, width, batch_first=True)
        self.dropout = nn.Dropout(settings.dropout)
        self.to_sentence = nn.Linear(width, width)
        self.to_words = nn.Linear(channels + width, width)
        self.embedding = nn.Embedding(len(vocabulary), channels)
        del self.embedding.weight
        self.embedding.register_buffer("weight", self._table(), persistent=False)
        self.register_load_state_dict_post_hook(CharCnnRnn._respell)

    def _read(self, letters: Tensor) -> Tensor:
        return _convolved(self.first, self.letters(letters).mT, letters[:, None] > 0)

    @torch.no_grad()
    def _table(self) -> Tensor:
        words = [[word] for word in self.vocabulary.words]
        device = self.letters.weight.device
        chunks = (_spelled(words[start : start + CHUNK], device)[0] for start in range(0, len(words), CHUNK))
        return torch.cat([self._read(letters).amax(dim=2) for letters in chunks])

    def _respell(self, incompatible_keys: object) -> None:
        self.embedding.weight.copy_(self._table())

    def forward(self, text: Text) -> TextFeatures:
        mask = text.mask
        letters, owners = _spelled(text.words, mask.device)
        hidden = close = self._read(letters)  # [B, C, L]
        present = (letters[:, None] > 0).to(close.dtype)
        for convolution in self.later:
            hidden, present = (F.max_pool1d(tensor, POOL, ceil_mode=True) for tensor in (hidden, present))
            hidden = _convolved(convolution, hidden, present)
        states = self.recurrent(hidden.mT)[0]  # [B, L / 9, D]
        sentence = self.to_sentence(self.dropout((present @ states)[:, 0] / present.sum(dim=2)))
        at_letters = states.repeat_interleave(POOL ** len(self.later), dim=1)[:, : letters.shape[1]]
        belongs = owners[:, None, :] == torch.arange(mask.shape[1], device=mask.device)[:, None]  # [B, T, L]
        words = belongs / belongs.sum(dim=2, keepdim=True).clamp(min=1) @ torch.cat([close.mT, at_letters], dim=2)
        return TextFeatures(sentence, self.to_words(self.dropout(words)) * mask[..., None], mask)
