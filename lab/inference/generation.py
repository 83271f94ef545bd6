"""Generating images from prompts."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import to_pixels
from mirrorlab.eval.images.protocols import Truncation
from mirrorlab.inference.prompts import Prompts
from mirrorlab.runs.components import Components
from mirrorlab.runs.conditioning.generator import ExtraInput, GeneratorConditioning, Pixels
from mirrorlab.runs.conditioning.table import generator_conditioning
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import find_run
from mirrorlab.runs.redescriber import ExternalRedescriber, refuse_as_reader
from mirrorlab.runs.settings import SamplingSettings
from mirrorlab.t2i.base.generator import Generated, Generator, ImageLoss
from mirrorlab.training.distributed import distributed_map
from mirrorlab.training.randomness import numpy_rng

BATCH = 64


def truncated(noise: Tensor, width: int, truncation: Truncation) -> Tensor:
    """Each of the first `width` normal numbers moves to the same quantile of a normal distribution that is cut off."""
    kept = min(math.erf(truncation.bound / math.sqrt(2)), 1 - 1e-7)
    moved = truncation.scale * math.sqrt(2) * torch.erfinv(torch.erf(noise[:, :width] / math.sqrt(2)) * kept)
    return torch.cat([moved, noise[:, width:]], dim=1)


@dataclass(frozen=True)
class Generation:
    components: Components
    prompts: Prompts
    sampling: SamplingSettings
    guidance: float | None  # in place of the generator's own

    @cached_property
    def conditioning(self) -> GeneratorConditioning:
        return generator_conditioning(self.components)

    @cached_property
    def generator(self) -> Generator:
        generator = self.components.trained("generator")
        if self.guidance is not None:
            generator = copy.copy(generator)
            generator.guidance = self.guidance
        return generator

    def noise(self, keys: Sequence[object], truncation: Truncation | None = None) -> torch.Tensor:
        """Each image's noise comes from its key alone."""
        width = self.generator.noise_width
        noise = np.stack([numpy_rng("noise", key).standard_normal(width) for key in keys])
        drawn = torch.tensor(noise)
        if truncation:
            drawn = truncated(drawn, self.generator.truncated_width, truncation)
        return drawn.to(self.components.device, torch.float32)

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[str],
        keys: Sequence[object],
        truncation: Truncation | None = None,
        extra_inputs: Sequence[ExtraInput] = (),
    ) -> Generated:
        """Of several tries, each prompt gets that in which the captioner best finds it. The first is the usual one."""

        def draw(keys: Sequence[object]) -> Generated:
            noise = self.noise(keys, truncation)
            text = self.conditioning.encode(prompts, keys, extra_inputs, self.prompts.max_words)
            if self.generator.steerable and (strength := self.sampling.captioner_guidance):
                return self.generator.steered(text, noise, self._redescription(prompts), strength)
            return self.generator(text, noise)

        if self.sampling.best_of == 1:
            return draw(keys)
        if self.conditioning.in_sequences:
            raise InputError("The frames of a story share their noise, so each cannot be the best of several.")
        loss = self._redescription(prompts)
        tries = [keys, *([(key, "try", number) for key in keys] for number in range(1, self.sampling.best_of))]
        best = torch.stack([loss(draw(own).images[-1]) for own in tries]).argmin(dim=0).tolist()
        return draw([tries[number][row] for row, number in enumerate(best)])

    @cached_property
    def _other_captioner(self) -> ExternalRedescriber | None:
        if (name := self.sampling.captioner) is None:
            return None
        return ExternalRedescriber(Components(Run.open(find_run(name)), self.components.device))

    def _redescription(self, prompts: Sequence[str]) -> ImageLoss:
        text = self.prompts.text(prompts)
        if other := self._other_captioner:
            return partial(other.nll_of_images, text=text)
        refuse_as_reader(self.components.run.settings, f"The captioner of {self.components.run.path}")
        captioner, backbone = self.components.trained("captioner"), self.components.trained("trunk")
        return lambda images: captioner.nll(backbone(images), text)

    def images(
        self,
        prompts: Sequence[str],
        keys: Sequence[object],
        truncation: Truncation | None = None,
        exact: bool = True,
        extra_inputs: Sequence[ExtraInput] = (),
    ) -> Iterator[Pixels]:
        """With `exact`, a CPU draws one at a time, so that not even rounding depends on the other prompts."""
        size = 1 if exact and self.components.device.type == "cpu" else BATCH // 2

        def draw(start: int) -> Pixels:
            rows = slice(start, start + size)
            return to_pixels(self.generate(prompts[rows], keys[rows], truncation, extra_inputs[rows]).images[-1])

        for pixels in distributed_map(draw, range(0, len(prompts), size)):
            yield from pixels

    def for_scoring(
        self, texts: Sequence[str], keys: Sequence[object], inputs: Sequence[ExtraInput] = ()
    ) -> list[Pixels]:
        """Of the data's captions: words are dropped without a warning, and images are drawn in batches."""
        return list(self.images(self.prompts.clean(texts, warn=False), keys, exact=False, extra_inputs=inputs))
