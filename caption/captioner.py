"""What every captioner offers: to training, to users, and to a generator as its re-describer."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.settings import CaptionOptions
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Spot
from mirrorlab.corpus.vocabulary import END, PAD, START, Vocabulary, detokenize
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.registry import Registry

COMMON_LOSSES = ("words", "coverage", "sentence")
"""Those that a recipe may weigh for any captioner. One that a captioner lacks has no effect."""


@dataclass(frozen=True)
class CaptionerSpec:
    """What a captioner is built on."""

    probe: ImageFeatures  # the backbone's features of one blank image, for their sizes
    vocabulary: Vocabulary
    embedding: nn.Embedding | None = None  # the shared text encoder's
    sentence_width: int = 0  # of that encoder's sentence vector
    object_names: Sequence[Sequence[str]] = ()  # for each kind that the detector knows: its name, then finer names


@dataclass(frozen=True)
class CaptionerOutput:
    """A teacher-forced pass over N captions of T tokens, the end token included."""

    nll: Tensor  # [N, T]; token t is predicted from those before it; zero at padding
    loss: Tensor  # [N, T]; the same, with label smoothing in training
    mask: Tensor  # [N, T]; True where a token is predicted
    attention: Tensor | None = None  # [N, T, R]
    sentence: Tensor | None = None  # [N, D]; the captioner's guess at the text encoder's sentence vector
    own: Mapping[str, Tensor] = field(default_factory=dict)  # the scalar losses that only this model has

    @property
    def counts(self) -> Tensor:
        return self.mask.sum(dim=1)


@dataclass(frozen=True)
class Decoding:
    beam: int  # 1 is greedy
    max_words: int
    length_penalty: float = 0.0
    temperature: float | None = None  # sample, in place of searching
    guidance: float | None = field(default=None, repr=False)  # in place of the captioner's own


@dataclass(frozen=True)
class Caption:
    words: Sequence[str]
    confidence: float  # 0 to 1; it orders one model's captions, and is no calibrated probability
    attention: Tensor | None = None  # [words, R], on the CPU
    boxes: Tensor | None = None  # [R, 4] of those regions, unless they are a grid
    spots: Sequence[Spot] = ()  # of a dense captioner, the most confident first
    unfamiliar: bool | None = None  # whether the image is unlike the training images; None where that is not known

    @property
    def text(self) -> str:
        return detokenize(self.words)


def per_token(log_prob: float, tokens: int) -> float:
    """The geometric mean of the tokens' probabilities."""
    return math.exp(log_prob / max(tokens, 1))


def shifted(text: Text) -> tuple[Tensor, Tensor]:
    """Inputs and targets, both [N, T + 1]. A caption that was cut short is not taught to end there."""
    ending = torch.where(text.whole, END, PAD)[:, None]
    targets = F.pad(text.ids, (0, 1), value=PAD).scatter(1, text.mask.sum(dim=1, keepdim=True), ending)
    return F.pad(text.ids, (1, 0), value=START), targets


class Captioner(nn.Module):
    """Wherever P images meet N captions, each image has N / P of them, side by side."""

    # What it reads.
    Options: ClassVar[type[CaptionOptions]] = CaptionOptions  # the keys of `caption` that it has
    needs: ClassVar[str | None] = None  # beside the image, of `corpus.extras.NEEDS`
    needs_detector: ClassVar[bool] = False
    needs_boxes: ClassVar[bool] = False
    needs_cells: ClassVar[bool] = False  # a detector's grid beside its regions
    needs_whole_grid: ClassVar[bool] = False  # of a frozen backbone, with no region left out
    reads_images: ClassVar[bool] = False  # it has its own image encoder, and ignores the backbone's features
    always_centre: ClassVar[bool] = False  # it sees an image's central square, whatever `caption.framing` says

    # How it learns.
    common_losses: ClassVar[tuple[str, ...]] = ("words",)  # which of `COMMON_LOSSES` it has
    own_losses: ClassVar[tuple[str, ...]] = ()  # each has weight 1 unless the recipe says otherwise
    autoregressive: ClassVar[bool] = False  # over the run's words; SCST, scheduled sampling and joint training need it
    trains_backbone: ClassVar[bool] = True  # its loss passes a gradient to the backbone's features
    stores_captions: ClassVar[bool] = False  # its weights hold training captions, or their words, image by image
    learns_from_labels: ClassVar[bool] = False  # `caption.labelled` trains its classifier, in place of PS3
    tunable: ClassVar[bool] = False  # it holds a pretrained network, which `caption.tune` trains

    # What it offers.
    decodes: ClassVar[bool] = True  # whether beam, length penalty and temperature apply
    decoding_options: ClassVar[tuple[str, ...]] = ()  # those of its `Options` that may change after training
    no_likelihood: ClassVar[str | None] = None  # why it cannot say how likely a given caption is
    no_redescription: ClassVar[str | None] = None  # why, though it can, it cannot serve as a generator's re-describer

    def __init__(self, settings: Any, spec: CaptionerSpec) -> None:
        super().__init__()
        self.settings = settings
        self.vocabulary = spec.vocabulary

    @classmethod
    def takes_options(cls) -> Callable[..., Any]:
        """The function whose keyword-only arguments are its own settings. The constructor gets them."""
        return cls

    @classmethod
    def check(cls, caption: Any) -> None:
        """Refuses the settings that it cannot be built from."""

    @staticmethod
    def reads_text_encoder(settings: Any) -> bool:
        """Whether it is built on the shared text encoder."""
        return False

    @staticmethod
    def learns(settings: Any) -> bool:
        """Whether it has weights to train."""
        return True

    def prepare(self, examples: Sequence[Example], features: Callable[[slice], ImageFeatures]) -> None:
        """Before training: take what is looked up or remembered, and not learned by descent."""

    def forward(self, image: ImageFeatures, text: Text) -> CaptionerOutput:
        raise NotImplementedError

    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        """[N]: each caption's negative log-likelihood per token. Gradient flows back to the image."""
        output = self(image, text)
        return output.nll.sum(dim=1) / output.counts

    def describe(self, image: ImageFeatures, decoding: Decoding) -> list[Caption]:
        raise NotImplementedError

    def describe_with(self, image: ImageFeatures, decoding: Decoding, wanted: Sequence[Constraints]) -> list[Caption]:
        """Captions that meet each image's constraints."""
        raise InputError(f"The {self.settings.model!r} captioner cannot be made to say given words.")


CAPTIONERS: Registry[type[Captioner]] = Registry("caption.model", Captioner)
"""Import it from `caption.models`, which fills it."""
register_captioner = CAPTIONERS.register
