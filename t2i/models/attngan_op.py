"""AttnGAN with object pathways (Hinz et al. 2019), in the generator's first stage and within a discriminator."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator, ExtraLogits
from mirrorlab.t2i.base.extra_input import Prompt
from mirrorlab.t2i.base.generator import register_generator
from mirrorlab.t2i.base.layout import Layout, crop, paste
from mirrorlab.t2i.layers import joined
from mirrorlab.t2i.models.objects import CROP, MARGIN
from mirrorlab.t2i.models.opgan import OPGANGenerator
from mirrorlab.t2i.models.projected import PatchHead
from mirrorlab.t2i.settings import GanSettings

LABEL = 16  # the width of a label beside an object's features


class PathwayDiscriminator(ExtraDiscriminator):
    """Each object's features and label go back into its box, and join the features of the whole image there."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        width = settings.discriminator.width
        self.objects = PatchHead(3, CROP, 2 * width, text, whole=False)
        self.to_label = nn.Linear(text, LABEL)
        self.labelled = nn.Sequential(nn.Conv2d(self.objects.to_patch.in_features + LABEL, width, 1), nn.LeakyReLU(0.2))
        self.overall = nn.Sequential(nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2))
        self.head = PatchHead(2 * width, CROP, 2 * width, text, whole=True)

    def forward(self, images: Tensor, prompt: TextFeatures, mismatched: bool = False) -> ExtraLogits:
        assert isinstance(prompt, Prompt)
        layout: Layout = prompt.extra.rolled() if mismatched else prompt.extra
        labels = layout.labels[layout.present]
        objects = self.objects(crop(images, layout, CROP, MARGIN))
        local = paste(layout.spread(self.labelled(joined(objects.last, self.to_label(labels)))), layout, CROP)
        overall = self.overall(F.interpolate(images, 2 * CROP, mode="area"))
        logits = self.head.unconditional(self.head(torch.cat([overall, local], dim=1)))
        return ExtraLogits(logits, self.objects.embed(objects), labels)


@register_generator("first-pathway")
class FirstPathwayGenerator(OPGANGenerator):
    extra_discriminator = PathwayDiscriminator
    pathways = 1
