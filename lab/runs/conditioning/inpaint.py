"""An image with a hole, to be filled so that it fits the text (TDANet)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.corpus.batches import to_device
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Corners, Extras, Region
from mirrorlab.corpus.scenes.shapes import Scene
from mirrorlab.runs.conditioning.edit import Edit
from mirrorlab.runs.conditioning.generator import ExtraInput
from mirrorlab.t2i.base.extra_input import PromptInputs

MIDDLE = (0.25, 0.25, 0.75, 0.75)
MARGIN = 0.03  # around an object, as a share of the side


class Inpaint(Edit):
    need = "hole"
    takes_mask = True

    def from_example(self, example: Example, caption: str, rng: np.random.Generator) -> tuple[str, Extras]:
        """The hole is one of a scene's objects; in a photograph, a square of a third to two thirds of the side."""
        if isinstance(example.image, Scene):
            things = example.image.things
            corners = np.array(things[rng.integers(len(things))].box) + MARGIN * np.array([-1, -1, 1, 1])
        else:
            side = rng.uniform(1 / 3, 2 / 3)
            corner = rng.uniform(0, 1 - side, 2)
            corners = np.concatenate([corner, corner + side])
        left, top, right, bottom = corners.clip(0, 1).tolist()
        return caption, Extras(objects=(Region("", (left, top, right, bottom)),))

    def prompt_inputs(self, texts: Sequence[str], inputs: Sequence[ExtraInput], max_words: int) -> PromptInputs:
        holes = torch.tensor(np.stack([self._hole(one) for one in inputs]), dtype=torch.get_default_dtype())
        plain = super().prompt_inputs(texts, inputs, max_words)
        return replace(plain, holes=to_device(holes[:, None], self.components.device))

    @classmethod
    def expected(cls, example: Example, text: str) -> Example:
        return example

    def _hole(self, given: ExtraInput) -> NDArray[np.bool_]:
        if given.mask is not None:
            return given.mask
        box: Corners = next((region.box for region in given.extras.objects if region.box), MIDDLE)
        centres = (np.arange(self.settings.size) + 0.5) / self.settings.size
        across, down = ((box[axis] < centres) & (centres < box[axis + 2]) for axis in (0, 1))
        return down[:, None] & across
