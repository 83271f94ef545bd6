"""Any pretrained BERT-like model as a text encoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import UNKNOWN, Vocabulary, detokenize
from mirrorlab.shared_encoders.hub import Source
from mirrorlab.shared_encoders.pretrained import Pretrained
from mirrorlab.shared_encoders.text.encoder import TextEncoder, TextFeatures, TextOptions
from mirrorlab.training.settings import Fraction


def load_bert(source: Source) -> tuple[Any, Any]:
    """The network and its tokenizer."""
    from transformers import AutoModel

    config = source.config()
    if getattr(config, "is_encoder_decoder", False) or not hasattr(config, "vocab_size"):
        raise source.refusal(f"is a {config.model_type} model, not a BERT-like text encoder.")
    tokenizer = source.tokenizer(config.vocab_size, add_prefix_space=True)
    return source.model(AutoModel, unused="pooler."), tokenizer


def _as_written(words: Sequence[str]) -> tuple[list[str], list[list[int]]]:
    """What stands between spaces, and the word that each letter of it belongs to.

    Our words of Chinese are single characters. Given one by one, they would not make the pieces that the model knows.
    """
    chunks = detokenize(words).split(" ")
    owners = iter([number for number, word in enumerate(words) for _ in word])
    return chunks, [[next(owners) for _ in chunk] for chunk in chunks]


def _covered(owners: Sequence[int], start: int, end: int) -> tuple[int, int]:
    covered = owners[start:end] or owners[:1]  # a piece that only marks a space has no letters
    return covered[0], covered[-1]


class Bert(TextEncoder):
    """A frozen BERT-like model whose pieces are averaged into words, under two learned projections."""

    reads_unknown_words = True

    class Options(TextOptions):
        model: str = "google-bert/bert-base-uncased"
        """A BERT-like model's hub name or folder."""
        dropout: Fraction = 0.5

    def __init__(self, settings: Options, vocabulary: Vocabulary) -> None:
        super().__init__()
        source = Source(settings.model, "Set another text.model, or text.encoder=bilstm.")
        network, self.tokenizer = load_bert(source)
        if not self.tokenizer.is_fast or self.tokenizer.pad_token is None:
            raise source.refusal("has a tokenizer that cannot pad, or cannot tell which word a piece belongs to.")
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
        chunks, owners = zip(*map(_as_written, text.words), strict=True)
        pieces = self.tokenizer(
            list(chunks),
            is_split_into_words=True,
            padding=True,
            truncation=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        spans = [  # the first and the last word that each piece covers
            [
                (-1, -1) if chunk is None else _covered(own[chunk], *at)
                for chunk, at in zip(pieces.word_ids(row), offsets, strict=True)
            ]
            for row, (own, offsets) in enumerate(zip(owners, pieces.pop("offset_mapping").tolist(), strict=True))
        ]
        (first, last) = torch.tensor(spans)[:, None].unbind(dim=-1)
        places = torch.arange(mask.shape[1])[:, None]
        belongs = (first <= places) & (places <= last)  # [B, T, pieces]
        pooling = (belongs / belongs.sum(dim=-1, keepdim=True).clamp(min=1)).to(mask.device)
        words = self.dropout(pooling @ self.bert(**pieces.to(mask.device)).last_hidden_state)
        sentence = self.to_sentence(words.sum(dim=1) / mask.sum(dim=1, keepdim=True))
        return TextFeatures(sentence, self.to_words(words) * mask[..., None], mask)
