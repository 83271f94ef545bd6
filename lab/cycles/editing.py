"""Editing an image. An editor takes it as an input; a latent generator's prior moves its code to the new text."""

import torch

from mirrorlab.conditioning.generator import ExtraInput
from mirrorlab.corpus.batches import to_pixels, to_tensor
from mirrorlab.corpus.errors import InputError, log
from mirrorlab.pipeline import Pipeline, Pixels
from mirrorlab.t2i.generators.latent import LatentGenerator
from mirrorlab.t2i.latent.editing import DRAWS, STEPS, edit_code
from mirrorlab.training.randomness import numpy_rng

STRENGTH = 0.7
GUIDANCE_GAIN = 2  # the new text gets so many times the run's guidance, and the old one none


def edit_image(pipeline: Pipeline, pixels: Pixels, text: str, seed: int, strength: float | None) -> Pixels:
    if strength is not None and not 0 <= strength <= 1:
        raise InputError(f"The strength must lie between 0 and 1, not {strength}.")
    if pipeline.generator_conditioning.edits:
        if strength is not None:
            log.warning("The strength has no effect: this generator edits in one pass.")
        prompts = pipeline.clean_prompts([text], warn=True)
        return next(pipeline.images(prompts, [(seed, 0, 0)], extra_inputs=[ExtraInput(image=pixels)]))
    if not isinstance(generator := pipeline.generator, LatentGenerator):
        raise InputError("This model cannot edit. The recipes mirrorgan-latent and manigan train models that can.")
    return _by_the_cycle(pipeline, generator, pixels, text, seed, STRENGTH if strength is None else strength)


@torch.no_grad()
def _by_the_cycle(
    pipeline: Pipeline, generator: LatentGenerator, pixels: Pixels, text: str, seed: int, strength: float
) -> Pixels:
    """The run's captioner supplies the caption that the image moves away from."""
    part = pipeline.components.trained
    prompts = [*pipeline.captions([pixels]), *pipeline.clean_prompts([text], warn=True)]
    old, new = (part("text_encoder")(pipeline.text([prompt])) for prompt in prompts)
    code = part("code_encoder")(part("trunk")(to_tensor(pixels[None], pipeline.device)))
    drawn = numpy_rng("edit", seed).standard_normal((1, STEPS, DRAWS, code.shape[1]))
    noises = torch.tensor(drawn, dtype=code.dtype, device=code.device)
    edited = edit_code(generator.prior, code, old, new, noises, strength, GUIDANCE_GAIN * generator.guidance)
    noise = pipeline.noise([(seed, 0, 0)])[:, : generator.decoder.noise_width]
    return to_pixels(generator.decoder.decode(edited, noise).images[-1])[0]
