"""The base of all captioners that write word by word: their words, teacher forcing, and decoding."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.captioner import Caption, Captioner, CaptionerOutput, Decoding, Given, per_token, shifted
from mirrorlab.caption.decoding.beam import FIRST_WORD, beam_search
from mirrorlab.caption.decoding.constraints import Constraints, machine_of
from mirrorlab.caption.decoding.sampling import NEVER, sample
from mirrorlab.caption.decoding.state import Decoded, State
from mirrorlab.caption.packing import Places
from mirrorlab.caption.settings import CaptionSettings
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import PAD, UNKNOWN
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.pretrained import Borrowed
from mirrorlab.shared_encoders.text.word_vectors import word_vectors

HYPOTHESES = 512  # about the most that one constrained search holds
Hidden = tuple[Tensor, ...]
"""What the output layer reads, each [n, ...] for n tokens."""


class LossInputs(NamedTuple):
    """What a model's own losses may read."""

    state: State
    captions: Tensor  # [N, T]; the targets
    found: Hidden
    targets: Tensor  # [n]; PAD where nothing is predicted
    nll: Tensor  # [n]

    def mean(self, values: Tensor) -> Tensor:
        """Of `values` [n], over the predicted tokens."""
        return (values * (self.targets != PAD)).sum() / (self.targets != PAD).sum()


class Stepwise(Captioner):
    """A model gives `layers`, `start` and `run`. The first of its state's image tensors is [P, R, width]."""

    table: Tensor
    embedding: nn.Module
    reads = Captioner.reads | {"width", "embedding", "vectors", "dropout", "word_dropout", "smoothing"}

    def __init__(self, settings: CaptionSettings, given: Given) -> None:
        super().__init__(settings, given)
        width = settings.width
        count = len(given.vocabulary)
        self.novel: Tensor | None = None  # [E, width]: stand-ins for words beyond the vocabulary
        self.to_word: nn.Module = nn.Identity()
        if settings.embedding == "shared":
            assert given.embedding is not None
            self.embedding = Borrowed(given.embedding)
            size = given.embedding.embedding_dim
            self.to_word = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, width))
        elif settings.embedding == "vectors":
            self.register_buffer("table", torch.randn(count, width))
            self.to_word = nn.Linear(width, width)
        else:
            self.embedding = nn.Embedding(count, width)
            nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.layers(settings, given)
        if settings.losses.get("sentence") and not hasattr(self, "to_sentence"):
            self.to_sentence = nn.Linear(width, given.sentence)
        if settings.embedding in ("shared", "own"):
            self.output = nn.Linear(width, count)
        else:  # words are numbered by frequency, so Zipf's law is a good first guess at their bias
            self.word_bias = nn.Parameter(-torch.arange(1.0, count + 1).log())
        if settings.embedding == "vectors":
            self.to_vector = nn.Linear(width, width)
        self.dropout = nn.Dropout(settings.dropout)

    def layers(self, settings: CaptionSettings, given: Given) -> None:
        """Make all that lies between the words going in and the output layer."""
        raise NotImplementedError

    def start(self, image: ImageFeatures) -> State:
        raise NotImplementedError

    def run(self, state: State, words: Tensor, places: Places) -> tuple[Hidden, State, Tensor]:
        """Read T more `words` [N, T, width]: what is found at `places`, the state after, and attention [N, T, R]."""
        raise NotImplementedError

    def predict(self, found: Hidden) -> Tensor:
        """Log-probabilities [n, V]."""
        return self.word_log_probs(self.dropout(found[0]))

    def summary(self, state: State) -> Tensor:
        """[P, ·]: what the sentence loss draws toward the text encoder's sentence vector."""
        return state.image[0].mean(dim=1)

    def losses(self, taught: LossInputs) -> dict[str, Tensor]:
        """One for each of `own_losses`."""
        return {}

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        if self.settings.embedding == "vectors":
            vectors = word_vectors(self.settings.vectors, self.vocabulary.words[FIRST_WORD:], self.settings.width)
            known = vectors.any(dim=1, keepdim=True)
            if not known.any():
                raise InputError(f"{self.settings.vectors} has a vector for none of the training captions' words.")
            if not known.all():
                log.info("%s lacks %d of the words; they get random vectors.", self.settings.vectors, (~known).sum())
            self.table[FIRST_WORD:] = torch.where(known, vectors, self.table[FIRST_WORD:].cpu())

    def embed(self, tokens: Tensor) -> Tensor:
        """[..., width]."""
        if self.settings.embedding == "vectors":
            return self.to_word(F.embedding(tokens, self._with_novel(self.table)))
        if self.novel is not None:
            tokens = tokens.masked_fill(tokens >= len(self.vocabulary), UNKNOWN)
        scale = 1.0 if self.settings.embedding == "shared" else self.settings.width**0.5
        return self.to_word(scale * self.embedding(tokens))

    def _with_novel(self, table: Tensor) -> Tensor:
        return table if self.novel is None else torch.cat([table, self.novel])

    def word_log_probs(self, hidden: Tensor) -> Tensor:
        """[n, width] to [n, V + E]. Novel words take no part in the normaliser, so they change no other's chance."""
        if self.settings.embedding == "vectors":
            hidden = self.to_vector(hidden) * self.settings.width**-0.5
            logits = F.linear(hidden, self.table, self.word_bias)
        elif self.settings.embedding == "tied":
            logits = F.linear(hidden, self.embedding.get_parameter("weight"), self.word_bias)
        else:
            logits = self.output(hidden)
        log_probs = logits.log_softmax(dim=-1, dtype=torch.float32)
        if self.novel is None:
            return log_probs
        novel = log_probs[:, UNKNOWN, None].expand(-1, len(self.novel))
        if self.settings.embedding == "vectors":
            novel = hidden @ self.novel.T + self.word_bias.median() - logits.logsumexp(dim=-1, keepdim=True)
        return torch.cat([log_probs, novel.clamp(max=0)], dim=1)

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        found, state, attention = self.run(state, self.embed(token[:, None]), Places(token[:, None].shape))
        return self.predict(found), state, attention[:, 0].float()

    def read(self, image: ImageFeatures, inputs: Tensor, targets: Tensor, as_drawn: bool = False) -> CaptionerOutput:
        """Teacher forcing; both are [N, T]. `as_drawn` gives the likelihood among the tokens that can be drawn."""
        mask = targets != PAD
        each = len(inputs) // len(image.regions)
        settings = self.settings
        learning = any(weight.requires_grad for weight in self.parameters())
        places = Places(mask.shape, mask if learning else None)  # a re-describer's shapes must not depend on the text
        if learning:
            torch.clear_autocast_cache()  # weights that were cast while words were being drawn carry no gradient
        words = self.embed(inputs)
        first = self.start(image)
        if self.training and settings.word_dropout:
            words = words * (torch.rand_like(words[..., :1]) >= settings.word_dropout)
        found, state, attention = self.run(first.repeated(each), words, places)
        log_probs = self.predict(found)
        wanted = places.pack(targets)
        if as_drawn:
            log_probs = log_probs - log_probs[:, len(NEVER) :].logsumexp(dim=1, keepdim=True)
        loss = nll = F.nll_loss(log_probs, wanted, ignore_index=PAD, reduction="none")
        if self.training and settings.smoothing:
            loss = torch.lerp(nll, -log_probs.mean(dim=1) * (wanted != PAD), settings.smoothing)
        sentence = None
        if learning and settings.losses.get("sentence"):
            sentence = self.to_sentence(self.summary(first)).repeat_interleave(each, dim=0)
        own = self.losses(LossInputs(state, targets, found, wanted, nll)) if self.training else {}
        return CaptionerOutput(places.unpack(nll), places.unpack(loss), mask, attention, sentence, own)

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        return self.read(image, *shifted(text))

    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        if decoding.temperature is None:
            found = beam_search(self, image, decoding.beam, decoding.max_words, decoding.length_penalty)
        else:
            found = sample(self, image, decoding.max_words, decoding.temperature)
        return [_caption(one, self.vocabulary.words) for one in found]

    def describe_with(self, image: ImageFeatures, decoding: Decoding, wanted: Sequence[Constraints]) -> list[Caption]:
        novel = sorted({word for constraints in wanted for word in constraints.words} - {*self.vocabulary.words})
        words = [*self.vocabulary.words, *novel]
        model = self._widened(novel) if novel else self
        ids = {word: number for number, word in enumerate(words)}
        machines = [machine_of(constraints, ids) for constraints in wanted]
        captions = dict[int, Caption]()
        for states in {len(machine.met) for machine in machines}:  # alike ones together, so that no beam is padding
            alike = [row for row, machine in enumerate(machines) if len(machine.met) == states]
            size = max(1, HYPOTHESES // (states * decoding.beam))
            for rows in (alike[start : start + size] for start in range(0, len(alike), size)):
                limits = decoding.beam, decoding.max_words, decoding.length_penalty
                found = beam_search(model, image[rows], *limits, [machines[row] for row in rows], len(self.vocabulary))
                captions |= {row: _caption(one, words) for row, one in zip(rows, found, strict=True)}
        return [captions[row] for row in range(len(wanted))]

    def _widened(self, novel: Sequence[str]) -> Self:
        """A view of this model that can also read and say these words."""
        wide = copy.copy(self)
        if self.settings.embedding != "vectors":
            wide.novel = torch.empty(len(novel), 0)
            return wide
        known = self.vocabulary.words[FIRST_WORD : FIRST_WORD + 16]
        vectors = word_vectors(self.settings.vectors, [*known, *novel], self.settings.width).to(self.table)
        vectors = vectors.where(vectors.any(dim=1, keepdim=True), torch.nan)
        stored = self.table[FIRST_WORD:]
        if ((vectors[: len(known)] - stored[: len(known)]).abs() > 0.01).any():
            raise InputError(f"The word vectors in {self.settings.vectors} are not those that this run was trained on.")
        wide.novel = torch.where(vectors[len(known) :].isnan(), self.table[UNKNOWN], vectors[len(known) :])
        return wide


def _caption(decoded: Decoded, words: Sequence[str]) -> Caption:
    attention = decoded.attention if decoded.attention.shape[-1] else None
    return Caption(
        [words[number] for number in decoded.ids], per_token(decoded.log_prob, len(decoded.ids) + 1), attention
    )


class Recurrent(Stepwise):
    """A model that gives one step, `advance`."""

    reads = Stepwise.reads | {"hidden"}

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        """From the previous `word` [N, width]: what is found, the next state, and attention [N, R]."""
        raise NotImplementedError

    def unrolled(self, state: State, words: Tensor) -> tuple[Hidden, State, Tensor]:
        """As `run`, with each part of what is found as [N, T, ...]."""
        steps = []
        for word in words.unbind(dim=1):
            found, state, attention = self.advance(state, word)
            steps.append((*found, attention))
        *parts, attention = (torch.stack(column, dim=1) for column in zip(*steps, strict=True))
        return tuple(parts), state, attention

    def run(self, state: State, words: Tensor, places: Places) -> tuple[Hidden, State, Tensor]:
        found, state, attention = self.unrolled(state, words)
        return tuple(map(places.pack, found)), state, attention
