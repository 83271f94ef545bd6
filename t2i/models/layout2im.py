"""Layout2Im (Zhao et al. 2019): each object is a label and a latent code in its box, fused by a convolutional LSTM."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.appearance import CROP, CropEncoder, ObjectNoiseGenerator, every_other, reconstruction_error
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, Narrowing, register_generator
from mirrorlab.t2i.base.layout import Layout, WithObjects, coverage, crop, layout_of, mean_over
from mirrorlab.t2i.base.multistage import first_stage_widths
from mirrorlab.t2i.layers import RectifiedResidual, conv3x3, rectified
from mirrorlab.t2i.models.objects import ObjectDiscriminator
from mirrorlab.t2i.ops.convolutions import UpConvolution
from mirrorlab.training.devices import laid_out

FUSED_SIDE = 8


@dataclass(frozen=True)
class WithImages:
    layout: Layout
    real: Tensor | None  # in training


class ConvolutionalLstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(2 * width, 4 * width, 3, padding=1)

    def forward(self, maps: Tensor, present: Tensor) -> Tensor:
        """The last hidden state [B, C, H, W], after the present ones of the objects' `maps` [B, K, C, H, W]."""
        hidden = cell = torch.zeros_like(maps[:, 0])
        for own, there in zip(maps.unbind(dim=1), present.T[..., None, None, None], strict=True):
            input_gate, forget_gate, output_gate, update = self.gates(laid_out(torch.cat([own, hidden], 1))).chunk(4, 1)
            cell = torch.where(there, (forget_gate + 2).sigmoid() * cell + input_gate.sigmoid() * update.tanh(), cell)
            hidden = torch.where(there, output_gate.sigmoid() * cell.tanh(), hidden)
        return hidden


@register_generator("layout2im")
class Layout2ImGenerator(ObjectNoiseGenerator[WithImages]):
    """In training, half of the images take their objects' codes from the real crops, and are reconstructions."""

    needs = "layout"
    own_losses = ("reconstruction", "latent_regression", "appearance_kl")
    extra_discriminator = ObjectDiscriminator

    class Options(Narrowing, WithObjects):
        pass

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = first_stage_widths(settings, size)[1:]
        width = widths[0]
        self.estimator = nn.Sequential(CropEncoder(width // 2), nn.Flatten())
        self.to_moments = nn.Linear(16 * (width // 2) + text, 2 * settings.noise)
        self.to_object = nn.Linear(text + settings.noise, width // 2)
        self.encoder = nn.Sequential(rectified(nn.Conv2d(width // 2, width, 4, 2, 1), width), RectifiedResidual(width))
        self.fuser = ConvolutionalLstm(width)
        ups = (rectified(UpConvolution(inputs, outputs), outputs) for inputs, outputs in pairwise(widths))
        self.decoder = nn.Sequential(RectifiedResidual(width), *ups, conv3x3(widths[-1], 3), nn.Tanh())

    def prompt(self, inputs: PromptInputs) -> Prompt[WithImages]:
        return inputs.prompt(WithImages(layout_of(inputs, self.settings.objects), inputs.real))

    def _estimated(self, images: Tensor, layout: Layout) -> tuple[Tensor, ...]:
        """The mean and the log-variance [B, K, noise] of each object's code."""
        seen = layout.spread(self.estimator(crop(images, layout, CROP)))
        return self.to_moments(torch.cat([seen, layout.labels], dim=-1)).float().chunk(2, dim=-1)

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        layout, real = self.extra(text).layout, self.extra(text).real
        codes = drawn = self.latents(latent, layout)[1]
        if real is not None:
            rebuilt = every_other(len(real), real.device)[:, None]
            mean, log_variance = self._estimated(real, layout)
            codes = torch.where(rebuilt[..., None], mean + drawn * (log_variance / 2).exp(), drawn)
        vectors = self.to_object(torch.cat([layout.labels, codes], dim=-1))[layout.present]
        maps = vectors[..., None, None] * coverage(layout, 2 * FUSED_SIDE)[layout.present][:, None]
        images = self.decoder(self.fuser(layout.spread(self.encoder(laid_out(maps))), layout.present))
        if real is None:
            return Generated([images])
        regression = (self._estimated(images, layout)[0] - drawn).abs().mean(dim=-1)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=-1) / 2
        losses = {
            "reconstruction": reconstruction_error(images, real),
            "latent_regression": mean_over(regression, layout.present & ~rebuilt),
            "appearance_kl": mean_over(divergence, layout.present),
        }
        return Generated([images], losses=losses)
