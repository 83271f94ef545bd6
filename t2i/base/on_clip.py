"""A generator whose only condition is a vector in the space of a CLIP-like model."""

from dataclasses import replace
from typing import Annotated

import torch
from torch import Tensor

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import Generator
from mirrorlab.t2i.base.stages import RunData
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.settings import GanSettings, GeneratorOptions
from mirrorlab.training.options import OnlyIf
from mirrorlab.training.randomness import numpy_rng

AVERAGED = 128  # examples whose embeddings give a mean


class Centring(GeneratorOptions):
    centred: bool = False
    """The mean embedding of the training captions is subtracted from each caption's embedding. Most of a CLIP embedding
    is the same throughout a data set, so a short run learns to follow the rest sooner."""
    unit_text: Annotated[
        bool, OnlyIf(lambda table: not table.centred, "t2i.generator.centred already scales the embeddings")
    ] = False


class ClipConditionedGenerator(Generator):
    conditions = 0
    Options = Centring
    centre: Tensor  # [D]; only where it is `centred`

    def __init__(self, settings: Centring, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        if settings.centred:
            self.register_buffer("centre", torch.zeros(text))

    @torch.no_grad()
    def take_earlier_stages(self, run: RunData, settings: GanSettings) -> None:
        if self.settings.centred:
            self.centre.copy_(self.mean_sentence(run))

    def mean_sentence(self, run: RunData) -> Tensor:
        train = run.pairs("train").without_images()
        captions = train.batch(train.spread(AVERAGED), numpy_rng("centre")).text
        return run.components.trained("text_encoder")(captions).sentence.mean(dim=0)

    def normalised(self, text: TextFeatures) -> TextFeatures:
        if not self.settings.centred:
            return super().normalised(text)
        return replace(text, sentence=unit(text.sentence - self.centre))
