"""Text encoders: one vector for each word of a caption, and one for the whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import UNKNOWN, Vocabulary
from mirrorlab.shared_encoders.frozen import Pretrained, fetching, quiet_transformers
from mirrorlab.training.settings import Fraction, Settings


class TextSettings(Settings):
    encoder: str = "bilstm"
    model: str = "google-bert/bert-base-uncased"  # for "bert": any BERT-like model, by hub name or folder
    embedding: PositiveInt = 300  # for "bilstm"
    width: PositiveInt = 256  # of word and sentence features, and of DAMSM's common space
    dropout: Fraction = 0.5
    max_words: PositiveInt = 18
    min_count: PositiveInt = 1  # rarer training words are unknown ...
    min_vocabulary: NonNegativeInt = 0  # ... unless that leaves fewer words than this


@dataclass(frozen=True)
class TextFeatures:
    sentence: Tensor  # [B, D]
    words: Tensor  # [B, T, D]; zero at padding
    mask: Tensor  # [B, T]; True at words


class TextEncoder(nn.Module):
    """`embedding` looks up words out of context; the captioner reads it, and so never sees a word ahead."""

    embedding: nn.Embedding
    reads_unknown_words = False

    def forward(self, text: Text) -> TextFeatures:
        raise NotImplementedError


class BiLSTM(TextEncoder):
    """AttnGAN's text encoder. Two plain LSTMs equal one on packed sequences, and have fast CPU kernels."""

    def __init__(self, settings: TextSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(vocabulary), settings.embedding)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.dropout = nn.Dropout(settings.dropout)
        self.ahead = nn.LSTM(settings.embedding, settings.width // 2, batch_first=True)
        self.back = nn.LSTM(settings.embedding, settings.width - settings.width // 2, batch_first=True)

    def forward(self, text: Text) -> TextFeatures:
        mask = text.mask
        last = mask.sum(dim=1, keepdim=True) - 1  # [B, 1]
        positions = torch.arange(mask.shape[1], device=mask.device)
        mirrored = torch.where(mask, last - positions, positions)[..., None]  # reverses the words, not the padding
        embedded = self.dropout(self.embedding(text.ids))
        ahead = self.ahead(embedded)[0]
        back = self.back(embedded.take_along_dim(mirrored, dim=1))[0].take_along_dim(mirrored, dim=1)
        sentence = torch.cat([ahead.take_along_dim(last[..., None], dim=1)[:, 0], back[:, 0]], dim=-1)
        return TextFeatures(sentence, torch.cat([ahead, back], dim=-1) * mask[..., None], mask)


class Bert(TextEncoder):
    """A frozen BERT-like model whose pieces are averaged into words, under two learned projections."""

    reads_unknown_words = True

    def __init__(self, settings: TextSettings, vocabulary: Vocabulary) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        with (
            fetching(settings.model, "Check text.model and the connection, or set text.encoder=bilstm."),
            quiet_transformers(),
        ):
            self.tokenizer = AutoTokenizer.from_pretrained(
                settings.model, add_prefix_space=True, trust_remote_code=False
            )
            network = AutoModel.from_pretrained(settings.model, trust_remote_code=False).float()
        self.bert = Pretrained(settings.model, network, unused="pooler.")
        self.embedding = nn.Embedding.from_pretrained(self._table(network.get_input_embeddings(), vocabulary.words))
        self.dropout = nn.Dropout(settings.dropout)
        self.to_words = nn.Linear(network.config.hidden_size, settings.width)
        self.to_sentence = nn.Linear(network.config.hidden_size, settings.width)

    def _table(self, pieces: nn.Embedding, words: Sequence[str]) -> Tensor:
        split = self.tokenizer(list(words), add_special_tokens=False)["input_ids"]
        table = torch.stack([pieces.weight[ids or [self.tokenizer.unk_token_id or 0]].mean(dim=0) for ids in split])
        table[: UNKNOWN + 1] = torch.randn(UNKNOWN + 1, table.shape[1]) * table.std()
        return table

    def forward(self, text: Text) -> TextFeatures:
        mask = text.mask
        pieces = self.tokenizer(
            list(map(list, text.words)), is_split_into_words=True, padding=True, truncation=True, return_tensors="pt"
        )
        owners = [[-1 if word is None else word for word in pieces.word_ids(row)] for row in range(len(mask))]
        belongs = torch.tensor(owners)[:, None, :] == torch.arange(mask.shape[1])[:, None]  # [B, T, pieces]
        pooling = (belongs / belongs.sum(dim=-1, keepdim=True).clamp(min=1)).to(mask.device)
        words = self.dropout(pooling @ self.bert(**pieces.to(mask.device)).last_hidden_state)
        sentence = self.to_sentence(words.sum(dim=1) / mask.sum(dim=1, keepdim=True))
        return TextFeatures(sentence, self.to_words(words) * mask[..., None], mask)


TEXT_ENCODERS: dict[str, Callable[[TextSettings, Vocabulary], TextEncoder]] = {"bilstm": BiLSTM, "bert": Bert}
