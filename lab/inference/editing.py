"""Changing an image by words. An editor takes it as an input; a latent generator's prior moves its code."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.batches import to_pixels, to_tensor
from mirrorlab.eval.images.pixels import as_rgb
from mirrorlab.inference.pipeline import ImageInput, Pipeline, Pixels
from mirrorlab.runs.conditioning.generator import ExtraInput
from mirrorlab.t2i.models.latent.editing import DRAWS, STEPS, edit_code
from mirrorlab.t2i.models.latent.generator import LatentGenerator
from mirrorlab.training.randomness import numpy_rng

STRENGTH = 0.7
GUIDANCE_GAIN = 2  # in an edit, the new text gets so many times the run's guidance, and the old one none


class CodeEditor:
    """Works on the code [1, K] of one image. All randomness comes from the seed."""

    def __init__(self, pipeline: Pipeline, generator: LatentGenerator, seed: int) -> None:
        self.pipeline = pipeline
        self.generator = generator
        self.seed = seed

    @torch.no_grad()
    def encode(self, pixels: Pixels) -> Tensor:
        part = self.pipeline.components.trained
        return part("code_encoder")(part("trunk")(to_tensor(pixels[None], self.pipeline.device)))

    @torch.no_grad()
    def move(self, code: Tensor, old: str, new: str, strength: float, guidances: tuple[float, float]) -> Tensor:
        encoder = self.pipeline.components.trained("text_encoder")
        texts = [encoder(self.pipeline.text([prompt])) for prompt in (old, new)]
        drawn = numpy_rng("edit", self.seed).standard_normal((1, STEPS, DRAWS, code.shape[1]))
        noises = torch.tensor(drawn, dtype=code.dtype, device=code.device)
        return edit_code(self.generator.prior, code, texts[0], texts[1], noises, strength, guidances)

    @torch.no_grad()
    def decode(self, code: Tensor) -> Pixels:
        decoder = self.generator.decoder
        noise = self.pipeline.noise([(self.seed, 0, 0)])[:, : decoder.noise_width]
        return to_pixels(decoder.decode(code, noise).images[-1])[0]


def hole_of(pipeline: Pipeline, image: ImageInput, mask: ImageInput) -> NDArray[np.bool_]:
    """The light part of a mask, framed as its image is."""
    if not pipeline.generator_conditioning.takes_mask:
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


def edit_image(
    pipeline: Pipeline,
    pixels: Pixels,
    text: str,
    seed: int,
    strength: float | None,
    hole: NDArray[np.bool_] | None = None,
) -> Pixels:
    """With a latent generator, the run's captioner supplies the caption that the image moves away from."""
    if strength is not None and not 0 <= strength <= 1:
        raise InputError(f"The strength must lie between 0 and 1, not {strength}.")
    if pipeline.generator_conditioning.edits:
        if strength is not None:
            log.warning("The strength has no effect: this generator edits in one pass.")
        if hole is None and pipeline.generator_conditioning.takes_mask:
            log.warning("Without a mask, the middle of the image is filled.")
        prompts = pipeline.clean_prompts([text], warn=True)
        return next(pipeline.images(prompts, [(seed, 0, 0)], extra_inputs=[ExtraInput(image=pixels, mask=hole)]))
    if not isinstance(generator := pipeline.generator, LatentGenerator):
        raise InputError(
            "This model cannot edit. The recipes mirrorgan-latent, manigan and tagan train models that can."
        )
    (new,) = pipeline.clean_prompts([text], warn=True)
    editor = CodeEditor(pipeline, generator, seed)
    code = editor.encode(pixels)
    if strength := STRENGTH if strength is None else strength:
        (old,) = pipeline.captions([pixels])
        code = editor.move(code, old, new, strength, (1.0, GUIDANCE_GAIN * generator.guidance))
    return editor.decode(code)


class KeptLayout:
    """Draws a round trip's images. Each is the one before, moved from its own text to the next.

    Both texts get the same guidance, so an image stays as it is once its caption repeats.
    """

    def __init__(self, pipeline: Pipeline, seed: int, start: Pixels | None) -> None:
        if not isinstance(generator := pipeline.generator, LatentGenerator):
            raise InputError("Only a model of the recipe mirrorgan-latent can keep the layout.")
        self.pipeline = pipeline
        self.editor = CodeEditor(pipeline, generator, seed)
        self.guidances = generator.guidance, generator.guidance
        self.code = None if start is None else self.editor.encode(start)
        self.prompt: str | None = None

    def __call__(self, text: str) -> Pixels:
        (prompt,) = self.pipeline.clean_prompts([text], warn=True)
        if self.code is None:
            self.code = self.pipeline.generate([prompt], [(self.editor.seed, 0, 0)]).code
        assert self.code is not None
        if self.prompt not in (None, prompt):
            self.code = self.editor.move(self.code, str(self.prompt), prompt, STRENGTH, self.guidances)
        self.prompt = prompt
        return self.editor.decode(self.code)
