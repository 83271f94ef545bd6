"""Captioning images."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from mirrorlab.caption.captioner import Caption, Decoding
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.familiarity import Familiar
from mirrorlab.caption.settings import MOST_CAPTION_GUIDANCE
from mirrorlab.common import counts
from mirrorlab.common.counts import check_count
from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.extras.types import NONE, Extras
from mirrorlab.corpus.framing import framed
from mirrorlab.corpus.io.sources import ImageSource
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.inference.prompts import SHOWN_WORDS
from mirrorlab.runs.components import DISCRIMINATIVE_CAPTIONER, Components
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.conditioning.table import captioner_conditioning
from mirrorlab.runs.folder import FAMILIAR
from mirrorlab.runs.settings import decoding_of
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.checkpoints import load_tensors
from mirrorlab.training.distributed import distributed_map
from mirrorlab.training.randomness import seeded

HYPOTHESES = 1024  # of beam search, over all images of a batch


class CaptionerInput(NamedTuple):
    """An image to be described."""

    pixels: Pixels
    names: Sequence[str] = ()  # by which precomputed features are found
    wanted: Constraints = Constraints()
    extras: Extras = NONE


class CaptionText(str):
    """A caption: a string with the attribute `unfamiliar`.

    That is true if the image is unlike the model's training images, so that the caption may be wrong. It is None
    for a model without a record of those.
    """

    unfamiliar: bool | None = None


def text_of(caption: Caption) -> CaptionText:
    text = CaptionText(caption.text)
    text.unfamiliar = caption.unfamiliar
    return text


class Captioning:
    def __init__(self, components: Components) -> None:
        self.components = components
        self.device = components.device
        self.settings = components.run.settings
        self.conditioning = captioner_conditioning(components)

    @cached_property
    def familiar(self) -> Familiar | None:
        """What the training images look like, if the run has a record of that."""
        path = self.components.run.path / FAMILIAR
        if not path.is_file():
            return None
        tensors, _ = load_tensors(path)
        if tensors.keys() != {*Familiar._fields}:
            raise InputError(f"{path} is damaged (it holds other tensors). The run also works without that file.")
        return Familiar(**tensors)

    def decoding(
        self,
        beam: int | None = None,
        length_penalty: float | None = None,
        temperature: float | None = None,
        guidance: float | None = None,
    ) -> Decoding:
        """The run's own, but for what is given."""
        if beam is not None:
            check_count("The beam", beam, 1, counts.BEAM)
        if length_penalty is not None and not 0 <= length_penalty <= 10:
            raise InputError(f"The length penalty must lie between 0 and 10, not {length_penalty}.")
        if temperature is not None and not 0 < temperature < math.inf:
            raise InputError(f"The temperature of sampling must be a number above 0, not {temperature}.")
        if guidance is not None:
            self._check_caption_guidance(guidance)
        asked = {"--beam": beam, "--length-penalty": length_penalty, "--sample": temperature}
        for option in (option for option, value in asked.items() if value is not None):
            if not self.components.trained("captioner").decodes:
                log.warning(
                    "%s has no effect: the %s captioner searches no words.", option, self.settings.caption.model
                )
        own = decoding_of(self.settings)
        penalty = own.length_penalty if length_penalty is None else length_penalty
        return Decoding(beam or own.beam, own.max_words, penalty, temperature, guidance)

    def _check_caption_guidance(self, guidance: float) -> None:
        if not 1 <= guidance <= MOST_CAPTION_GUIDANCE:
            raise InputError(f"A caption's guidance must lie between 1 and {MOST_CAPTION_GUIDANCE}, not {guidance}.")
        served = self.components.served_captioner() == DISCRIMINATIVE_CAPTIONER
        if guidance > 1 and not (served and self.settings.discriminative.sees_blanks):
            raise InputError(
                "Guidance compares with a blank image, which this captioner has never seen. The discriminative "
                "stage shows it such: add that with `mirrorlab run --out RUN --set discriminative.enabled=true`."
            )

    def check_wanted(self, wanted: Constraints, decoding: Decoding) -> None:
        """Of the words that a user asks for."""
        if wanted.phrases and decoding.temperature is not None:
            raise InputError("Words are included by beam search, so captions cannot be sampled at the same time.")
        if (length := sum(map(len, wanted.phrases))) > decoding.max_words:
            raise InputError(f"This model's captions have at most {decoding.max_words} words, not {length}.")
        unknown = sorted({*wanted.words} - {*self.components.trained("captioner").vocabulary.words})
        if unknown and self.settings.caption.embedding != "vectors":
            log.warning(
                "This model never learned %s, and has no word vectors; it may put such a word in the wrong place.",
                some_quoted(unknown, SHOWN_WORDS),
            )

    @torch.no_grad()
    def caption(self, image: ImageFeatures, decoding: Decoding, wanted: Sequence[Constraints] = ()) -> list[Caption]:
        captioner = self.components.trained("captioner")
        constrained = any(constraints.phrases for constraints in wanted)
        said = captioner.describe_with(image, decoding, wanted) if constrained else captioner.describe(image, decoding)
        if image.boxes is None:
            return said
        return [replace(caption, boxes=boxes) for caption, boxes in zip(said, image.boxes.cpu(), strict=True)]

    @torch.no_grad()
    def describe(self, images: Iterable[CaptionerInput], decoding: Decoding, seed: int = 0) -> Iterator[Caption]:
        """Features are rounded as the cache rounds them, so an image gets the caption that validation gave it."""
        self.components.trained("captioner")
        backbone = self.components.trained("trunk")

        def extract(further: Sequence[ImageSource]) -> ImageFeatures:
            pixels = np.stack([self.pixels(source.open()) for source in further])
            return backbone(to_tensor(pixels, self.device)).rounded()

        def work(numbered: tuple[int, Sequence[CaptionerInput]]) -> list[Caption]:
            pixels, names, wanted, extras = zip(*numbered[1], strict=True)
            image = backbone.extract(to_tensor(np.stack(pixels), self.device), names).rounded()
            marks = self.familiar.excludes(image.pooled) if self.familiar else [None] * len(pixels)
            image = self.conditioning.from_user(image, extras, extract)
            with seeded(self.device, seed, "sampling", numbered[0]):
                said = self.caption(image, decoding, wanted)
            return [replace(caption, unfamiliar=mark) for caption, mark in zip(said, marks, strict=True)]

        searched = 1 if decoding.temperature else decoding.beam
        size = min(backbone.batch_size, max(1, HYPOTHESES // searched))
        for said in distributed_map(work, enumerate(batches(images, size))):
            yield from said

    def captions(self, images: Iterable[Pixels], beam: int | None = None) -> list[str]:
        return [caption.text for caption in self.describe(map(CaptionerInput, images), self.decoding(beam))]

    def caption_of(self, pixels: Pixels) -> Caption:
        (caption,) = self.describe([CaptionerInput(pixels)], self.decoding())
        return caption

    def pixels(self, image: ImageInput) -> Pixels:
        """Framed as the captioner was trained to see it."""
        return framed(as_rgb(image), self.settings.size, self.settings.caption_framing)
