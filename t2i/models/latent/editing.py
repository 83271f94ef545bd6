"""Moving a code from one caption to another, by FlowEdit (Kulikov et al. 2024), which needs no inversion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.models.latent.decoder import Decoder
from mirrorlab.t2i.models.latent.prior import Prior
from mirrorlab.training.randomness import numpy_rng

STEPS = 8
DRAWS = 4  # of noise in each step, over which the velocities are averaged
GUIDANCE_GAIN = 2  # in a firm edit, the new text gets so many times the run's guidance, and the old one none


@dataclass(frozen=True)
class CodeEditor:
    prior: Prior
    decoder: Decoder
    guidance: float
    trained: Callable[[str], Any]

    def encode(self, image: Tensor) -> Tensor:
        return self.trained("code_encoder")(self.trained("trunk")(image))

    def move(
        self, code: Tensor, old: TextFeatures, new: TextFeatures, seed: int, strength: float, firmly: bool
    ) -> Tensor:
        drawn = numpy_rng("edit", seed).standard_normal((1, STEPS, DRAWS, code.shape[1]))
        guidances = (1.0, GUIDANCE_GAIN * self.guidance) if firmly else (self.guidance, self.guidance)
        return edit_code(self.prior, code, old, new, code.new_tensor(drawn), strength, guidances)

    def decode(self, code: Tensor, noise: Tensor) -> Tensor:
        return self.decoder.decode(code, noise[:, : self.decoder.noise_width]).images[-1]


def edit_code(
    prior: Prior,
    code: Tensor,
    old: TextFeatures,
    new: TextFeatures,
    noises: Tensor,
    strength: float,
    guidances: tuple[float, float],
) -> Tensor:
    """Of codes [B, K], with noise [B, steps, draws, K]. It follows the last `strength` of the path from noise.

    The original and the edited code get the same noise, and the edited one moves by the difference between their
    velocities under the two captions, each with its guidance. So what both captions leave open cancels, and stays.
    """
    _, steps, draws, _ = noises.shape
    old_caption, new_caption = (prior.read(text).then_without_text() for text in (old, new))
    change = torch.zeros_like(code)
    for step in range(steps):
        time = 1 - strength + strength * step / steps
        difference = torch.zeros_like(code)
        for noise in noises[:, step].unbind(dim=1):
            noisy = torch.lerp(noise, code, time)
            difference += prior.guided(noisy + change, time, new_caption, guidances[1])[0]
            difference -= prior.guided(noisy, time, old_caption, guidances[0])[0]
        # A velocity is (estimate - x_t) / (1 - t), and a step covers 1 / (steps - step) of the time that is left.
        change = torch.lerp(change, difference / draws, 1 / (steps - step))
    return code + change
