"""Changing an image by words. Some generators take it as an input; others have an editor, which moves its code."""

import numpy as np
import torch
from numpy.typing import NDArray

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.batches import to_pixels, to_tensor
from mirrorlab.eval.images.pixels import ImageInput, as_rgb
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import ExtraInput, Pixels

STRENGTH = 0.7


def hole_of(pipeline: Pipeline, image: ImageInput, mask: ImageInput) -> NDArray[np.bool_]:
    """The light part of a mask, framed as its image is."""
    if not pipeline.generation.conditioning.takes_mask:
        raise InputError("This model takes no mask. The recipe tdanet trains one that does.")
    (width, height), sides = as_rgb(mask).size, as_rgb(image).size
    if (width, height) != sides:
        raise InputError(
            f"The mask is {width}x{height}, and its image {sides[0]}x{sides[1]}. They must be of one size."
        )
    hole = pipeline.pixels(mask).max(axis=-1) > 127
    if hole.all() or not hole.any():
        found = "all" if hole.any() else "none"
        raise InputError(
            f"The mask marks {found} of the central square. It must be white where to fill, and else black."
        )
    return hole


@torch.no_grad()
def edit_image(
    pipeline: Pipeline,
    pixels: Pixels,
    text: str,
    seed: int,
    strength: float | None,
    hole: NDArray[np.bool_] | None = None,
) -> Pixels:
    """For a generator's editor, the run's captioner supplies the caption that the image moves away from."""
    if strength is not None and not 0 <= strength <= 1:
        raise InputError(f"The strength must lie between 0 and 1, not {strength}.")
    if pipeline.generation.conditioning.edits:
        if strength is not None:
            log.warning("The strength has no effect: this generator edits in one pass.")
        if hole is None and pipeline.generation.conditioning.takes_mask:
            log.warning("Without a mask, the middle of the image is filled.")
        prompts = pipeline.prompts.clean([text], warn=True)
        inputs = [ExtraInput(image=pixels, mask=hole)]
        return next(pipeline.generation.images(prompts, [(seed, 0, 0)], extra_inputs=inputs))
    if (editor := pipeline.generation.generator.editor(pipeline.components.trained)) is None:
        raise InputError(
            "This model cannot edit. The recipes mirrorgan-latent, manigan and tagan train models that can."
        )
    (new,) = pipeline.prompts.clean([text], warn=True)
    code = editor.encode(to_tensor(pixels[None], pipeline.device))
    if strength := STRENGTH if strength is None else strength:
        before, after = (pipeline.prompts.encode([one]) for one in (*pipeline.captioning.captions([pixels]), new))
        code = editor.move(code, before, after, seed, strength, firmly=True)
    return to_pixels(editor.decode(code, pipeline.generation.noise([(seed, 0, 0)])))[0]


class KeptLayout:
    """Draws a round trip's images. Each is the one before, moved from its own text to the next.

    Both texts get the same guidance, so an image stays as it is once its caption repeats.
    """

    @torch.no_grad()
    def __init__(self, pipeline: Pipeline, seed: int, start: Pixels | None) -> None:
        if (editor := pipeline.generation.generator.editor(pipeline.components.trained)) is None:
            raise InputError("Only a model of the recipe mirrorgan-latent can keep the layout.")
        self.pipeline = pipeline
        self.editor = editor
        self.seed = seed
        self.code = None if start is None else editor.encode(to_tensor(start[None], pipeline.device))
        self.prompt: str | None = None

    @torch.no_grad()
    def __call__(self, text: str) -> Pixels:
        (prompt,) = self.pipeline.prompts.clean([text], warn=True)
        keys = [(self.seed, 0, 0)]
        if self.code is None:
            self.code = self.pipeline.generation.generate([prompt], keys).code
        assert self.code is not None
        if self.prompt is not None and self.prompt != prompt:
            before, after = (self.pipeline.prompts.encode([one]) for one in (self.prompt, prompt))
            self.code = self.editor.move(self.code, before, after, self.seed, STRENGTH, firmly=False)
        self.prompt = prompt
        return to_pixels(self.editor.decode(self.code, self.pipeline.generation.noise(keys)))[0]
