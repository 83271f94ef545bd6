"""Ashual and Wolf 2019: a scene graph gives the boxes and masks, and a separate embedding each object's appearance."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.appearance import CROP, CropEncoder, ObjectNoiseGenerator
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import MaskNetwork, crop, fill, mean_over
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.models.sg2im import Graph, Sg2ImGenerator

LEAST_SPREAD = 0.05


@register_generator("appearance")
class AppearanceGenerator(ObjectNoiseGenerator[Graph], Sg2ImGenerator):
    """Training takes each appearance from the real crop. Otherwise it is drawn from a Gaussian for the object's label.

    The image's noise varies the masks, and an object's noise its appearance alone.
    """

    own_losses = (*Sg2ImGenerator.own_losses, "appearance")
    Options = Sg2ImGenerator.Options

    def __init__(self, settings: Sg2ImGenerator.Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        width = settings.widths[0]
        self.shapes = MaskNetwork(settings.condition + settings.noise, width)
        self.of_crop = nn.Sequential(CropEncoder(width), nn.Flatten(), nn.Linear(16 * width, settings.noise))
        self.of_label = nn.Sequential(nn.Linear(text, 2 * width), nn.ReLU(), nn.Linear(2 * width, 2 * settings.noise))
        self.to_layout = nn.Linear(text + settings.noise, settings.widths[-1])

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        graph = self.extra(text)
        whole, own = self.latents(latent, graph.layout)
        objects = self.object_vectors(graph)
        layout, losses = self.placed(objects, graph.layout)
        noisy = torch.cat([objects, whole[:, None].expand(-1, objects.shape[1], -1)], dim=-1)
        layout, losses["masks"] = self.shapes(noisy, layout)
        mean, spread = self.of_label(layout.labels).float().chunk(2, dim=-1)
        spread = LEAST_SPREAD + spread.sigmoid()
        appearance = mean + spread * own
        if graph.real is not None:
            appearance = unit(layout.spread(self.of_crop(crop(graph.real, layout, CROP))).float())
            nll = ((appearance.detach() - mean) / spread).square() / 2 + spread.log()
            losses["appearance"] = mean_over(nll.mean(dim=-1), layout.present)
        plan = fill(self.to_layout(torch.cat([layout.labels, appearance], dim=-1)), layout, self.size)
        return Generated([self.refined(plan, torch.zeros_like(whole))], losses=losses)
