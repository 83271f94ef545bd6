"""The discriminator of objects in their boxes, and the losses of any discriminator of the extra input."""

import torch
from torch import Tensor

from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator, ExtraLogits
from mirrorlab.t2i.base.extra_input import Prompt
from mirrorlab.t2i.base.generator import cannot_have, generator_class
from mirrorlab.t2i.base.layout import Layout, crop
from mirrorlab.t2i.losses.adversarial import d_criterion, g_criterion
from mirrorlab.t2i.losses.base import Check, d_loss, g_loss
from mirrorlab.t2i.models.projected import PatchHead
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep

CROP = 16  # the least side of an object's crop
MARGIN = 0.125  # around its box, as a share of the box's sides
SCALE = 10.0  # from cosines to logits
SAME = 0.999  # the cosine above which two labels count as one


class ObjectDiscriminator(ExtraDiscriminator):
    """Sees each box by itself, with its label. The extra input is a `Layout`, or holds one as `layout`."""

    channels = 3

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.side = max(CROP, size // 4)
        self.head = PatchHead(self.channels, self.side, 2 * settings.discriminator.width, text, whole=True)

    def crops(self, images: Tensor, layout: Layout) -> Tensor:
        return crop(images, layout, self.side, MARGIN)

    def forward(self, images: Tensor, prompt: TextFeatures, mismatched: bool = False) -> ExtraLogits:
        assert isinstance(prompt, Prompt)
        layout: Layout = prompt.extra if isinstance(prompt.extra, Layout) else prompt.extra.layout
        if mismatched:
            layout = layout.rolled()
        features = self.head(self.crops(images, layout))
        labels = layout.labels[layout.present]
        logits = self.head.unconditional(features) + self.head.conditional(features, labels)[:, None]
        return ExtraLogits(logits, self.head.embed(features), labels)


def _needs_extra_discriminator(loss: str) -> Check:
    def check(settings: GanSettings, size: int) -> None:
        generator = generator_class(settings.generator)
        if generator.extra_discriminator is None or generator.needs is None:
            raise cannot_have(settings, loss)

    return check


@d_loss("given", _needs_extra_discriminator("given"))
def d_extra_input(step: GanStep) -> Tensor:
    """Real images with their extra input, against generated ones and against real ones with another's."""
    real_weight, fake_weight, wrong_weight = step.settings.discriminator.balance
    discriminator = step.networks.discriminator.judge
    loss = real_weight * d_criterion(step, step.d_extra.logits, real=True).mean()
    fake = discriminator(step.generated.images[-1].detach(), step.text)
    loss = loss + fake_weight * d_criterion(step, fake.logits, real=False).mean()
    if wrong_weight:
        wrong = discriminator(step.batch.images, step.text, mismatched=True)
        loss = loss + wrong_weight * d_criterion(step, wrong.logits, real=False).mean()
    return loss


@g_loss("given", _needs_extra_discriminator("given"), trained_by="given")
def g_extra_input(step: GanStep) -> Tensor:
    return g_criterion(step, step.g_extra.logits)


def _classification(found: ExtraLogits) -> Tensor:
    """An auxiliary classifier's loss, among the distinct things that the batch asked for."""
    if not len(found.wanted):
        return found.embedded.sum()
    repeats = (cosines(found.wanted.float(), found.wanted.float()) > SAME).fill_diagonal_(False)
    logits = SCALE * cosines(found.embedded, found.wanted).float().masked_fill(repeats, -torch.inf)
    return -logits.log_softmax(dim=1).diagonal().mean()


@d_loss("naming", _needs_extra_discriminator("naming"))
def d_naming(step: GanStep) -> Tensor:
    return _classification(step.d_extra)


@g_loss("naming", _needs_extra_discriminator("naming"), trained_by="naming")
def g_naming(step: GanStep) -> Tensor:
    return _classification(step.g_extra)
