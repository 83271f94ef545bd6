"""A Bi-LSTM over pretrained embeddings of word pieces, so that it reads words which training never saw."""

import copy
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import torch
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text, to_device
from mirrorlab.corpus.vocabulary import SPECIALS, Vocabulary, tokenize
from mirrorlab.shared_encoders.hub import Source
from mirrorlab.shared_encoders.text.bert import WAY_OUT, Bert, load_text_model, piece_embeddings
from mirrorlab.shared_encoders.text.bilstm import both_ways
from mirrorlab.shared_encoders.text.encoder import TextEncoder, TextFeatures
from mirrorlab.shared_encoders.text.word_vectors import rotation
from mirrorlab.training.randomness import numpy_rng

VECTOR_WIDTH = 384  # a model of another width is projected to this, so that a run opens without that model
SPREAD = 0.3  # the standard deviation of a piece's numbers
REMEMBERED_WORDS = 2**15
COMPARED_WORDS = 16  # by which a model is recognised as the one that a run was trained on


class PieceVectors:
    """Any word's vector: the mean of its pieces' input embeddings in a transformer, which is loaded on first use."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.vector = lru_cache(REMEMBERED_WORDS)(self._vector)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def _loaded(self) -> tuple[Tensor, Any]:
        with torch.random.fork_rng(devices=[]):  # a step that loads it draws the same numbers as one that does not
            network, tokenizer = load_text_model(Source(self.model, WAY_OUT))
        table = piece_embeddings(network).weight.detach().double()  # so that no machine's rounding shows
        table = table - table.mean(dim=0)
        if table.shape[1] != VECTOR_WIDTH:
            table = table @ rotation(table.shape[1], VECTOR_WIDTH).double()
        return (SPREAD * table / table.std()).float(), tokenizer

    def _pieces(self, word: str) -> list[int]:
        """Empty where the tokenizer lacks one of its letters."""
        tokenizer = self._loaded[1]
        pieces = tokenizer(word, add_special_tokens=False)["input_ids"]
        return [] if tokenizer.unk_token_id in pieces else pieces

    def spells(self, word: str) -> bool:
        return bool(self._pieces(word))

    def _vector(self, word: str) -> Tensor:
        """[E]. A word that has no pieces gets a random code of its own, whose meaning can still be learned."""
        table = self._loaded[0]
        if pieces := self._pieces(word):
            return table[pieces].mean(dim=0)
        return torch.tensor(numpy_rng("word", word).normal(0, SPREAD, table.shape[1]), dtype=table.dtype)

    def __call__(self, words: Sequence[str]) -> Tensor:
        return torch.stack([self.vector(word) for word in words])

    def whole_words(self) -> list[str]:
        """The pieces that are words as they stand."""
        table, tokenizer = self._loaded
        written = (tokenizer.decode([piece]).strip() for piece in range(min(len(table), len(tokenizer))))
        return [word for word in dict.fromkeys(written) if tokenize(word) == [word]]


class Subword(TextEncoder):
    """A word's features are its projected vector plus the Bi-LSTM's state there. The sentence is their mean.

    The vectors are frozen, so an unseen word keeps its place among the seen ones. `embedding` holds the vocabulary's,
    and is stored; only other words need the pretrained model.
    """

    reads_unknown_words = reads_embeddings = True
    Options = Bert.Options

    def __init__(self, settings: Bert.Options, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.pieces = PieceVectors(settings.model)
        self._recognised = False
        self.embedding = nn.Embedding.from_pretrained(SPREAD * torch.randn(len(vocabulary), VECTOR_WIDTH))
        self.dropout = nn.Dropout(settings.dropout)
        self.to_input: nn.Module = nn.Linear(VECTOR_WIDTH, settings.width)
        self.ahead = nn.LSTM(settings.width, settings.width // 2, batch_first=True)
        self.back = nn.LSTM(settings.width, settings.width - settings.width // 2, batch_first=True)

    @torch.no_grad()
    def prepare(self) -> None:
        self.embedding.weight[len(SPECIALS) :] = self.pieces(self.vocabulary.words[len(SPECIALS) :]).to(self._table)
        self._recognised = True

    @property
    def _table(self) -> Tensor:
        return self.embedding.weight

    def _recognised_pieces(self) -> PieceVectors:
        if not self._recognised:
            rows = slice(len(SPECIALS), len(SPECIALS) + COMPARED_WORDS)
            if not torch.allclose(self.pieces(self.vocabulary.words[rows]), self._table[rows].cpu().float(), atol=0.02):
                raise InputError(
                    f"The weights of {self.pieces.model!r} here are not those that this run was trained on."
                )
            self._recognised = True
        return self.pieces

    def unread(self, unknown: Sequence[str]) -> list[str]:
        return [word for word in unknown if not self.pieces.spells(word)]

    def forward(self, text: Text) -> TextFeatures:
        embedded = self.embedding(text.ids)  # [B, T, E]
        length = text.ids.shape[1]
        unseen = {
            row * length + place: word
            for row, words in enumerate(text.words)
            for place, word in enumerate(words)
            if word not in self.vocabulary
        }
        if unseen:
            vectors = to_device(self._recognised_pieces()([*unseen.values()]), embedded.device).to(embedded.dtype)
            places = to_device(torch.tensor([*unseen]), embedded.device)
            embedded = embedded.flatten(0, 1).index_copy(0, places, vectors).view_as(embedded)
        return self._encode(embedded, text.mask)

    def from_embeddings(self, embedded: Tensor, mask: Tensor) -> TextFeatures:
        self.ahead.train()  # as in `BiLSTM`, for cuDNN's backward pass
        self.back.train()
        return self._encode(embedded, mask)

    def _encode(self, embedded: Tensor, mask: Tensor) -> TextFeatures:
        inputs = self.to_input(self.dropout(embedded))  # [B, T, D]
        words = both_ways(self.ahead, self.back, inputs, mask).words + inputs * mask[..., None]
        return TextFeatures(words.sum(dim=1) / mask.sum(dim=1, keepdim=True), words, mask)

    @torch.no_grad()
    def by_ids(self, vocabulary: Vocabulary) -> tuple[TextEncoder, Vocabulary]:
        """A copy whose vocabulary also has the pretrained model's whole words. It holds their vectors projected."""
        pieces = self._recognised_pieces()
        further = [word for word in pieces.whole_words() if word not in vocabulary]
        table = torch.cat([self._table, pieces(further).to(self._table)]) if further else self._table
        wider = copy.deepcopy(self)
        wider.vocabulary = Vocabulary([*vocabulary.words, *further])
        wider.embedding = nn.Embedding.from_pretrained(self.to_input(table))
        wider.to_input = nn.Identity()
        return wider, wider.vocabulary
