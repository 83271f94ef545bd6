"""Each object's own noise, and what its crop in a real image says of its looks."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mirrorlab.t2i.base.extra_input import ConditionalGenerator, Extra
from mirrorlab.t2i.base.layout import Layout, WithObjects
from mirrorlab.t2i.settings import GeneratorOptions

CROP = 16  # the side to which an object's box is resized


class ObjectNoiseGenerator(ConditionalGenerator[Extra]):
    """Its latent vector has a part for the whole image, and one for each object."""

    conditions = 0
    Options: ClassVar[type[GeneratorOptions]] = WithObjects

    def __init__(self, settings: Any, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.noise_width = self.truncated_width = (1 + settings.objects) * settings.noise
        self.noise_parts = [self.noise_width]

    def latents(self, latent: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """[B, noise] and [B, K, noise]."""
        parts = latent.unflatten(1, (-1, self.settings.noise))
        return parts[:, 0], parts[:, 1 : 1 + layout.present.shape[1]]


class CropEncoder(nn.Sequential):
    """Crops [n, 3, CROP, CROP] to maps [n, width, 4, 4]."""

    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2), nn.Conv2d(width, width, 4, 2, 1), nn.LeakyReLU(0.2)
        )


def every_other(count: int, device: torch.device) -> Tensor:
    """[count]: the images of a training batch that are reconstructed. The others are generated as a user's are."""
    return torch.arange(count, device=device) % 2 == 0


def reconstruction_error(images: Tensor, real: Tensor | None) -> Tensor:
    """The L1 distance of the reconstructed images."""
    return images.new_zeros(()) if real is None else (images.float() - real)[::2].abs().mean()
