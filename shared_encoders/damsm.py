"""The Deep Attentional Multimodal Similarity Model (Xu et al. 2018, section 3.2), for all pairs of a batch at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.training.distributed import gathered
from mirrorlab.training.job import Term
from mirrorlab.training.options import PartOptions
from mirrorlab.training.settings import LoopSettings, OptimiserSettings, PositiveFactor, Weights


class EncoderSettings(LoopSettings):
    crop: Annotated[float, Field(ge=1, le=2)] = 1.0
    """Each training image is a random crop of an image that is larger by this factor. Features are then not cached."""
    flip: bool = False
    """Mirror images at random, unless the caption names a side. Features are then not cached."""
    gammas: tuple[PositiveFactor, PositiveFactor, PositiveFactor] = (4.0, 5.0, 10.0)
    """DAMSM's three temperatures."""
    losses: Weights = {"words": 1.0, "sentence": 1.0}  # noqa: RUF012
    """The weights of DAMSM's `words` and `sentence` losses, of `timam`'s adversarial matching, and of the text's
    `autoencoder`, which needs no pairs."""
    options: PartOptions = {}  # noqa: RUF012
    """The settings of your own losses, as `options.LOSS.KEY`."""
    optimiser: OptimiserSettings = OptimiserSettings(rate=2e-3, clip=0.25, decay=0.98, floor=0.1)

    @property
    def components(self) -> tuple[str, ...]:
        """The names of those that the stage trains."""
        always = "text_encoder", "trunk", "damsm"
        return (*always, "text_decoder") if self.losses.get("autoencoder") else always

    @property
    def augments(self) -> bool:
        """Then no image is seen twice, and the backbone runs in every step."""
        return self.crop > 1 or self.flip


def contrast(logits: Tensor, alike: Tensor) -> Tensor:
    """Cross-entropy of the diagonal of [images, captions] in both directions, without the `alike` negatives.

    Each process gives the rows of its own images, against the captions of all processes. Of several such matrices, as
    [images, matrices, captions], it gives the sum.
    """
    logits = logits.float().reshape(len(alike), -1, alike.shape[1])
    logits = gathered(logits.masked_fill(alike[:, None], -torch.inf))
    return (logits.log_softmax(dim=2) + logits.log_softmax(dim=0)).diagonal(dim1=0, dim2=2).sum() / -len(logits)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    return F.normalize(first, dim=-1) @ F.normalize(second, dim=-1).T


class Damsm(nn.Module):
    """Projects a backbone's features into the text encoder's space, and scores images against captions there."""

    def __init__(self, probe: ImageFeatures, width: int, gammas: tuple[float, float, float]) -> None:
        super().__init__()
        self.to_regions = nn.Linear(probe.regions.shape[-1], width, bias=False)
        self.to_whole: nn.Module = nn.Linear(probe.pooled.shape[-1], width)
        self.gammas = gammas

    def word_scores(self, image: ImageFeatures, text: TextFeatures) -> Tensor:
        """[images, captions]. As in the official code, equation 10 is not divided by gamma 2."""
        regions = self.to_regions(image.regions)  # [P, R, D]
        captions, length = text.mask.shape
        words = text.words.flatten(0, 1)  # [C T, D]
        similarity = (words @ regions.mT).unflatten(1, (captions, length))  # [P, C, T, R]; eq. 7
        over_words = similarity.masked_fill(~text.mask[..., None], -torch.inf).softmax(dim=2)  # eq. 8
        attention = (self.gammas[0] * over_words).softmax(dim=3)  # eq. 9
        context = (attention.flatten(1, 2) @ regions).unflatten(1, (captions, length))  # [P, C, T, D]
        lengths = context.norm(dim=-1) * text.words.norm(dim=-1)
        relevance = (attention * similarity).sum(dim=3) / lengths.clamp(min=1e-8)  # cos(context, word)
        return (self.gammas[1] * relevance).masked_fill(~text.mask, -torch.inf).logsumexp(dim=2)  # eq. 10

    def sentence_scores(self, image: ImageFeatures, text: TextFeatures) -> Tensor:
        return cosines(self.to_whole(image.pooled), text.sentence)

    def word_loss(self, image: ImageFeatures, text: TextFeatures, alike: Tensor) -> Tensor:
        captions = TextFeatures(text.sentence, gathered(text.words), gathered(text.mask))
        return contrast(self.gammas[2] * self.word_scores(image, captions), alike)  # eq. 11 to 13

    def sentence_loss(self, image: ImageFeatures, text: TextFeatures, alike: Tensor) -> Tensor:
        return contrast(self.gammas[2] * cosines(self.to_whole(image.pooled), gathered(text.sentence)), alike)


class ClipSimilarity(Damsm):
    """Beside the two towers of one CLIP-like model, whose embeddings already share a space. It scores no words."""

    def __init__(self, gammas: tuple[float, float, float]) -> None:
        nn.Module.__init__(self)
        self.to_whole = nn.Identity()
        self.gammas = gammas


@dataclass(frozen=True)
class MatchingStep:
    damsm: Damsm
    image: ImageFeatures
    text: TextFeatures
    alike: Tensor
    rewritten: Callable[[], Tensor] | None = None  # the loss of a `TextDecoder`, where the run has one

    @cached_property
    def image_embedding(self) -> Tensor:
        """[B, D], in the space of `text.sentence`."""
        return self.damsm.to_whole(self.image.pooled)


TERMS: dict[str, Term] = {
    "words": lambda step: step.damsm.word_loss(step.image, step.text, step.alike),
    "sentence": lambda step: step.damsm.sentence_loss(step.image, step.text, step.alike),
    "autoencoder": lambda step: step.rewritten(),
}
