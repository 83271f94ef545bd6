"""How a captioner embeds its input words and scores its output words: one class for each `caption.embedding`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.decoding.beam import FIRST_WORD
from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.vocabulary import UNKNOWN, Vocabulary
from mirrorlab.shared_encoders.pretrained import ExternalModule
from mirrorlab.shared_encoders.text.word_vectors import word_vectors

COMPARED_WORDS = 16  # by which a source of vectors is recognised as the one that a run was trained on


class WordLayers(nn.Module):
    """The layers that a `WordEmbedding` may add to a captioner. Their names are keys of its stored weights."""

    embedding: nn.Module  # ids to vectors
    table: Tensor  # [V, width]: frozen vectors, in place of `embedding`
    to_word: nn.Module  # those vectors to the captioner's width
    output: nn.Linear  # hidden states to logits
    to_vector: nn.Linear  # hidden states to the space of `table`
    word_bias: nn.Parameter  # [V], where the logits are products with the input vectors
    novel: Tensor | None = None  # [E, ·]: for words beyond the vocabulary, whose ids follow its V


@dataclass(frozen=True)
class WordEmbedding:
    """It holds no weights: it adds them to the captioner's `layers`, and reads them there."""

    vocabulary: Vocabulary
    width: int
    source: str  # of pretrained vectors
    reads_text_encoder: ClassVar[bool] = False

    def build_input(self, layers: WordLayers, shared: nn.Embedding | None) -> None:
        """`shared` is the text encoder's embedding."""
        raise NotImplementedError

    def build_output(self, layers: WordLayers) -> None:
        layers.output = nn.Linear(self.width, len(self.vocabulary))

    def prepare(self, layers: WordLayers) -> None:
        """Before training: load what is not learned."""

    def embed(self, layers: WordLayers, tokens: Tensor) -> Tensor:
        """[...] to [..., width]."""
        raise NotImplementedError

    def logits(self, layers: WordLayers, hidden: Tensor) -> Tensor:
        """[n, width] to [n, V]."""
        return layers.output(hidden)

    def log_probs(self, layers: WordLayers, hidden: Tensor) -> Tensor:
        """[n, width] to [n, V + E]. Each novel word is as likely as the unknown word, and is not in the normaliser."""
        log_probs = self.logits(layers, hidden).log_softmax(dim=-1, dtype=torch.float32)
        if layers.novel is None:
            return log_probs
        return torch.cat([log_probs, log_probs[:, UNKNOWN, None].expand(-1, len(layers.novel))], dim=1)

    def novel_vectors(self, layers: WordLayers, words: Sequence[str]) -> Tensor:
        """For `layers.novel`. Without pretrained vectors nothing is known of a novel word."""
        return torch.empty(len(words), 0)

    def _known(self, layers: WordLayers, tokens: Tensor) -> Tensor:
        """With the unknown word in place of each novel one."""
        return tokens if layers.novel is None else tokens.masked_fill(tokens >= len(self.vocabulary), UNKNOWN)


def zipf_bias(words: int) -> nn.Parameter:
    """Words are numbered by frequency, so Zipf's law is a good first guess at their bias."""
    return nn.Parameter(-torch.arange(1.0, words + 1).log())


class SharedEmbedding(WordEmbedding):
    """The shared text encoder's embedding, frozen, under a learned projection."""

    reads_text_encoder = True

    def build_input(self, layers: WordLayers, shared: nn.Embedding | None) -> None:
        assert shared is not None
        layers.embedding = ExternalModule(shared)
        layers.to_word = nn.Sequential(nn.LayerNorm(shared.embedding_dim), nn.Linear(shared.embedding_dim, self.width))

    def embed(self, layers: WordLayers, tokens: Tensor) -> Tensor:
        return layers.to_word(layers.embedding(self._known(layers, tokens)))


class OwnEmbedding(WordEmbedding):
    """A learned embedding, and a separate output layer."""

    def build_input(self, layers: WordLayers, shared: nn.Embedding | None) -> None:
        layers.embedding = nn.Embedding(len(self.vocabulary), self.width)
        nn.init.normal_(layers.embedding.weight, std=self.width**-0.5)

    def embed(self, layers: WordLayers, tokens: Tensor) -> Tensor:
        return self.width**0.5 * layers.embedding(self._known(layers, tokens))


class TiedEmbedding(OwnEmbedding):
    """A learned embedding that is also the output layer's weight (Press and Wolf 2017)."""

    def build_output(self, layers: WordLayers) -> None:
        layers.word_bias = zipf_bias(len(self.vocabulary))

    def logits(self, layers: WordLayers, hidden: Tensor) -> Tensor:
        return F.linear(hidden, layers.embedding.get_parameter("weight"), layers.word_bias)


class PretrainedEmbedding(WordEmbedding):
    """Frozen pretrained vectors at the input and the output (Anderson et al. 2017), which novel words have too."""

    def build_input(self, layers: WordLayers, shared: nn.Embedding | None) -> None:
        layers.register_buffer("table", torch.randn(len(self.vocabulary), self.width))
        layers.to_word = nn.Linear(self.width, self.width)

    def build_output(self, layers: WordLayers) -> None:
        layers.word_bias = zipf_bias(len(self.vocabulary))
        layers.to_vector = nn.Linear(self.width, self.width)

    def prepare(self, layers: WordLayers) -> None:
        vectors = word_vectors(self.source, self.vocabulary.words[FIRST_WORD:], self.width)
        known = vectors.any(dim=1, keepdim=True)
        if not known.any():
            raise InputError(f"{self.source} has a vector for none of the training captions' words.")
        if not known.all():
            log.info("%s lacks %d of the words; they get random vectors.", self.source, (~known).sum())
        layers.table[FIRST_WORD:] = torch.where(known, vectors, layers.table[FIRST_WORD:].cpu())

    def embed(self, layers: WordLayers, tokens: Tensor) -> Tensor:
        table = layers.table if layers.novel is None else torch.cat([layers.table, layers.novel])
        return layers.to_word(F.embedding(tokens, table))

    def log_probs(self, layers: WordLayers, hidden: Tensor) -> Tensor:
        """A novel word is scored by its vector, with the median word's bias."""
        projected = layers.to_vector(hidden) * self.width**-0.5
        logits = F.linear(projected, layers.table, layers.word_bias)
        log_probs = logits.log_softmax(dim=-1, dtype=torch.float32)
        if layers.novel is None:
            return log_probs
        novel = projected @ layers.novel.T + layers.word_bias.median() - logits.logsumexp(dim=-1, keepdim=True)
        return torch.cat([log_probs, novel.clamp(max=0)], dim=1)

    def novel_vectors(self, layers: WordLayers, words: Sequence[str]) -> Tensor:
        """[E, width]. A word that the source lacks takes the unknown word's vector."""
        compared = self.vocabulary.words[FIRST_WORD : FIRST_WORD + COMPARED_WORDS]
        vectors = word_vectors(self.source, [*compared, *words], self.width).to(layers.table)
        vectors = vectors.where(vectors.any(dim=1, keepdim=True), torch.nan)
        current, novel = vectors.split([len(compared), len(words)])
        stored = layers.table[FIRST_WORD : FIRST_WORD + len(compared)]
        if ((current - stored).abs() > 0.01).any():
            raise InputError(f"The word vectors in {self.source} are not those that this run was trained on.")
        return torch.where(novel.isnan(), layers.table[UNKNOWN], novel)


EMBEDDINGS: dict[str, type[WordEmbedding]] = {
    "shared": SharedEmbedding,
    "own": OwnEmbedding,
    "tied": TiedEmbedding,
    "vectors": PretrainedEmbedding,
}
