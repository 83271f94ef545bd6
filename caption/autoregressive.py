"""The base of all captioners that write word by word: their words, teacher forcing, and decoding."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.captioner import (
    COMMON_LOSSES,
    Caption,
    Captioner,
    CaptionerOutput,
    CaptionerSpec,
    Decoding,
    per_token,
    shifted,
)
from mirrorlab.caption.decoding.beam import beam_search
from mirrorlab.caption.decoding.constraints import Constraints, machine_of
from mirrorlab.caption.decoding.guidance import Guided
from mirrorlab.caption.decoding.sampling import NEVER, sample
from mirrorlab.caption.decoding.state import Decoded, Decoder, State
from mirrorlab.caption.embeddings import EMBEDDINGS, WordLayers
from mirrorlab.caption.packing import Packing
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.vocabulary import PAD
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.settings import Fraction, Width

HYPOTHESES = 512  # about the most that one constrained search holds
Hidden = tuple[Tensor, ...]
"""What the output layer reads, each [n, ...] for n tokens."""


class LossInputs(NamedTuple):
    """What a model's own losses may read."""

    state: State
    captions: Tensor  # [N, T]; the targets
    outputs: Hidden
    targets: Tensor  # [n]; PAD where nothing is predicted
    nll: Tensor  # [n]
    pack: Callable[[Tensor], Tensor]  # [N, T, ...] to [n, ...]

    def mean(self, values: Tensor) -> Tensor:
        """Of `values` [n], over the predicted tokens."""
        return (values * (self.targets != PAD)).sum() / (self.targets != PAD).sum()


class WordOptions(CaptionOptions):
    width: Width = 512
    """The size of regions, words and the output layer."""
    embedding: Literal["shared", "own", "tied", "vectors"] = "shared"
    """The captioner's word embeddings: the text encoder's, its own, its own tied to the output layer, or frozen
    vectors."""
    vectors: str = "google-bert/bert-base-uncased"
    """The source of the frozen word vectors for `embedding=vectors`: a GloVe file, or a BERT-like model."""
    dropout: Fraction = 0.5
    """Dropout inside the model."""
    word_dropout: Fraction = 0.0
    """The share of previous words hidden in training, so that the image must be read."""
    smoothing: Fraction = 0.0
    """Label smoothing."""


class RecurrentOptions(WordOptions):
    hidden: Width = 512
    """The size of an LSTM, or of a transformer's feed-forward layer."""


class AutoregressiveCaptioner(Captioner, WordLayers):
    """A subclass gives `build_layers`, `start` and `run`. The first of its state's image tensors is [P, R, width]."""

    common_losses = COMMON_LOSSES
    autoregressive = True
    guidance = 1.0  # classifier-free, in decoding; 1 is none
    Options: ClassVar[type[WordOptions]] = WordOptions

    def __init__(self, settings: WordOptions, spec: CaptionerSpec, **options: Any) -> None:
        super().__init__(settings, spec)
        self.word_embedding = EMBEDDINGS[settings.embedding](spec.vocabulary, settings.width, settings.vectors)
        self.word_embedding.build_input(self, spec.embedding)
        self.build_layers(settings, spec, **options)
        if settings.losses.get("sentence") and not hasattr(self, "to_sentence"):
            self.to_sentence = nn.Linear(settings.width, spec.sentence_width)
        self.word_embedding.build_output(self)
        self.dropout = nn.Dropout(settings.dropout)

    @classmethod
    def takes_options(cls) -> Callable[..., Any]:
        return cls.build_layers

    @staticmethod
    def reads_text_encoder(settings: WordOptions) -> bool:
        return EMBEDDINGS[settings.embedding].reads_text_encoder or settings.losses.get("sentence", 0) > 0

    def build_layers(self, settings: Any, spec: CaptionerSpec) -> None:
        """Make all that lies between the words going in and the output layer."""
        raise NotImplementedError

    def start(self, image: ImageFeatures) -> State:
        raise NotImplementedError

    def run(self, state: State, words: Tensor, packing: Packing) -> tuple[Hidden, State, Tensor]:
        """Read T more `words` [N, T, width]: the outputs at `packing`, the state after, and attention [N, T, R]."""
        raise NotImplementedError

    def predict(self, outputs: Hidden) -> Tensor:
        """Log-probabilities [n, V]."""
        return self.word_log_probs(self.dropout(outputs[0]))

    def summary(self, state: State) -> Tensor:
        """[P, ·]: what the sentence loss draws toward the text encoder's sentence vector."""
        return state.image[0].mean(dim=1)

    def losses(self, inputs: LossInputs) -> dict[str, Tensor]:
        """One for each of `own_losses`."""
        return {}

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        self.word_embedding.prepare(self)

    def embed(self, tokens: Tensor) -> Tensor:
        """[..., width]."""
        return self.word_embedding.embed(self, tokens)

    def word_log_probs(self, hidden: Tensor) -> Tensor:
        """[n, width] to [n, V + E], for E novel words."""
        return self.word_embedding.log_probs(self, hidden)

    def step(self, state: State, token: Tensor) -> tuple[Tensor, State, Tensor]:
        outputs, state, attention = self.run(state, self.embed(token[:, None]), Packing(token[:, None].shape))
        return self.predict(outputs), state, attention[:, 0].float()

    def teacher_forced(
        self, image: ImageFeatures, inputs: Tensor, targets: Tensor, as_sampled: bool = False
    ) -> CaptionerOutput:
        """Both are [N, T]. `as_sampled` gives the likelihood among the tokens that can be sampled."""
        mask = targets != PAD
        each = len(inputs) // len(image.regions)
        settings = self.settings
        learning = any(weight.requires_grad for weight in self.parameters())
        packing = Packing(mask.shape, mask if learning else None)  # a re-describer's shapes must not depend on the text
        if learning:
            torch.clear_autocast_cache()  # weights that were cast while words were being drawn carry no gradient
        words = self.embed(inputs)
        first = self.start(image)
        if self.training and settings.word_dropout:
            words = words * (torch.rand_like(words[..., :1]) >= settings.word_dropout)
        outputs, state, attention = self.run(first.repeated(each), words, packing)
        log_probs = self.predict(outputs)
        wanted = packing.pack(targets)
        if as_sampled:
            log_probs = log_probs - log_probs[:, len(NEVER) :].logsumexp(dim=1, keepdim=True)
        loss = nll = F.nll_loss(log_probs, wanted, ignore_index=PAD, reduction="none")
        if self.training and settings.smoothing:
            loss = torch.lerp(nll, -log_probs.mean(dim=1) * (wanted != PAD), settings.smoothing)
        sentence = None
        if learning and settings.losses.get("sentence"):
            sentence = self.to_sentence(self.summary(first)).repeat_interleave(each, dim=0)
        own = self.losses(LossInputs(state, targets, outputs, wanted, nll, packing.pack)) if self.training else {}
        return CaptionerOutput(packing.unpack(nll), packing.unpack(loss), mask, attention, sentence, own)

    def next_word_log_probs(self, image: ImageFeatures, inputs: Tensor) -> Tensor:
        """[N, T, V]: what would follow each of the `inputs` [N, T]."""
        torch.clear_autocast_cache()
        packing = Packing(inputs.shape)
        state = self.start(image).repeated(len(inputs) // len(image.regions))
        return packing.unpack(self.predict(self.run(state, self.embed(inputs), packing)[0]))

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        return self.teacher_forced(image, *shifted(text))

    def _decoder(self, decoding: Decoding) -> Decoder:
        guidance = decoding.guidance or self.guidance
        return self if guidance == 1 else Guided(self, guidance)

    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        model = self._decoder(decoding)
        if decoding.temperature is None:
            decoded = beam_search(model, image, decoding.beam, decoding.max_words, decoding.length_penalty)
        else:
            decoded = sample(model, image, decoding.max_words, decoding.temperature)
        return [_caption(one, self.vocabulary.words) for one in decoded]

    def describe_with(self, image: ImageFeatures, decoding: Decoding, wanted: Sequence[Constraints]) -> list[Caption]:
        novel = sorted({word for constraints in wanted for word in constraints.words} - {*self.vocabulary.words})
        words = [*self.vocabulary.words, *novel]
        model = (self.with_novel_words(novel) if novel else self)._decoder(decoding)
        ids = {word: number for number, word in enumerate(words)}
        machines = [machine_of(constraints, ids) for constraints in wanted]
        limits = decoding.beam, decoding.max_words, decoding.length_penalty
        captions = dict[int, Caption]()
        for states in {len(machine.met) for machine in machines}:  # alike ones together, so that no beam is padding
            alike = [row for row, machine in enumerate(machines) if len(machine.met) == states]
            size = max(1, HYPOTHESES // (states * decoding.beam))
            for rows in (alike[start : start + size] for start in range(0, len(alike), size)):
                own = [machines[row] for row in rows]
                decoded = beam_search(model, image[rows], *limits, own, len(self.vocabulary))
                captions |= {row: _caption(one, words) for row, one in zip(rows, decoded, strict=True)}
        return [captions[row] for row in range(len(wanted))]

    def with_novel_words(self, novel: Sequence[str]) -> Self:
        """A view of this model that can also read and say these words."""
        view = copy.copy(self)
        view.novel = self.word_embedding.novel_vectors(self, novel)
        return view


def _caption(decoded: Decoded, words: Sequence[str]) -> Caption:
    attention = decoded.attention if decoded.attention.shape[-1] else None
    confidence = per_token(decoded.log_prob, len(decoded.ids) + 1)
    return Caption([words[number] for number in decoded.ids], confidence, attention)


class RecurrentCaptioner(AutoregressiveCaptioner):
    """A subclass gives `build_layers`, `start`, and one step of its recurrence, `advance`."""

    Options: ClassVar[type[RecurrentOptions]] = RecurrentOptions

    def advance(self, state: State, word: Tensor) -> tuple[Hidden, State, Tensor]:
        """From the previous `word` [N, width]: the outputs, the next state, and attention [N, R]."""
        raise NotImplementedError

    def unrolled(self, state: State, words: Tensor) -> tuple[Hidden, State, Tensor]:
        """As `run`, with each of the outputs as [N, T, ...]."""
        steps = []
        for word in words.unbind(dim=1):
            outputs, state, attention = self.advance(state, word)
            steps.append((*outputs, attention))
        *parts, attention = (torch.stack(column, dim=1) for column in zip(*steps, strict=True))
        return tuple(parts), state, attention

    def run(self, state: State, words: Tensor, packing: Packing) -> tuple[Hidden, State, Tensor]:
        outputs, state, attention = self.unrolled(state, words)
        return tuple(map(packing.pack, outputs)), state, attention


class DeepOutputCaptioner(RecurrentCaptioner):
    """Its layer `deep` takes the LSTM's output to the width of words."""

    deep: nn.Linear

    def predict(self, outputs: Hidden) -> Tensor:
        return self.word_log_probs(self.deep(self.dropout(outputs[0])))
