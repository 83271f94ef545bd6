"""What every text encoder offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import Field
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.training.settings import Count, Fraction, Limit, PositiveCount, Settings, Width


class TextOptions(Settings):
    encoder: str = "bilstm"
    """The text encoder: `bilstm`, `subword`, `char-cnn-rnn`, `bert`, `clip` or `precomputed`."""
    vectors: str | None = None
    """The file of sentence vectors for the `precomputed` text encoder."""
    width: Width = 256
    """The size of word and sentence features, and of DAMSM's common space."""
    max_words: Annotated[int, Field(gt=0), Limit(2048)] = 18
    """Captions are cut after this many words. Unless you set it, a new run fits it to the data."""
    min_count: PositiveCount = 1
    """A word must occur this often in the training captions to enter the vocabulary."""
    min_vocabulary: Count = 0
    """`min_count` is lowered until this many words are known."""


class Embedded(TextOptions):
    embedding: Width = 300
    """The size of a word embedding."""
    dropout: Fraction = 0.5
    """Dropout on the word embeddings."""


@dataclass(frozen=True)
class TextFeatures:
    sentence: Tensor  # [B, D]
    words: Tensor  # [B, T, D]; zero at padding
    mask: Tensor  # [B, T]; True at words


class TextEncoder(nn.Module):
    """`embedding` looks up words out of context; the captioner reads it, and so never sees a word ahead."""

    Options: ClassVar[type[TextOptions]] = Embedded  # the keys of `text` that it has
    embedding: nn.Embedding
    reads_unknown_words = False
    gives_words: ClassVar[bool] = True  # otherwise `TextFeatures.words` is all zero, and whatever reads it is refused
    reads_embeddings: ClassVar[bool] = False  # all that it knows of a word is its `embedding`

    @classmethod
    def check(cls, settings: Any) -> None:
        """Refuses the settings that it cannot be built from, without loading anything."""
        if settings.vectors is not None:
            raise InputError(
                "text.vectors is read only by text.encoder=precomputed. Set that too, or text.vectors=none."
            )

    def prepare(self) -> None:
        """Before it is trained: load what is not learned."""

    def unread(self, unknown: Sequence[str]) -> list[str]:
        """Those of these words from outside the vocabulary that say nothing to it."""
        return [] if self.reads_unknown_words else [*unknown]

    def by_ids(self, vocabulary: Vocabulary) -> "tuple[TextEncoder, Vocabulary]":
        """Where it `reads_embeddings`: an encoder that needs only `Text.ids`, and all words that have such an id."""
        return self, vocabulary

    def forward(self, text: Text) -> TextFeatures:
        raise NotImplementedError

    def from_embeddings(self, embedded: Tensor, mask: Tensor) -> TextFeatures:
        """Where it `reads_embeddings`: as `forward`, of vectors [B, T, E] that need not be any word's."""
        raise NotImplementedError
