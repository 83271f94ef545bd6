"""Discriminator parts that hold an image against the extra input, and their losses."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.t2i.conditional.base import Prompt, unit
from mirrorlab.t2i.conditional.layout import MASK, Layout, crop
from mirrorlab.t2i.discriminators.projected import PatchHead
from mirrorlab.t2i.settings import GanSettings

CROP = 16
MARGIN = 0.125
SCALE = 10.0
SAME = 0.999


@dataclass(frozen=True)
class Verdict:
    """On n objects or stories."""

    logits: Tensor  # [n, ...]; that it is real, and fits
    embedded: Tensor  # [n, D]; what the judge takes it for ...
    asked: Tensor  # [n, D]; ... and what it was to be

    def naming(self) -> Tensor:
        """A classifier's loss, among the distinct things that the batch asked for."""
        repeats = (cosines(self.asked.float(), self.asked.float()) > SAME).fill_diagonal_(False)
        logits = SCALE * cosines(self.embedded, self.asked).float().masked_fill(repeats, -torch.inf)
        return -logits.log_softmax(dim=1).diagonal().mean()


class Judge(nn.Module):
    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__()

    def forward(self, images: Tensor, prompt: Prompt, mismatched: bool = False) -> Verdict:
        """With `mismatched`, each image is held against its neighbour's input."""
        raise NotImplementedError


class ObjectJudge(Judge):
    """Sees each box by itself, with its label."""

    channels = 3

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.head = PatchHead(self.channels, max(CROP, size // 4), 2 * settings.discriminator.width, text, whole=True)
        self.side = max(CROP, size // 4)

    def shown(self, images: Tensor, layout: Layout) -> Tensor:
        return crop(images, layout, self.side, MARGIN)

    def forward(self, images: Tensor, prompt: Prompt, mismatched: bool = False) -> Verdict:
        layout: Any = getattr(prompt.given, "layout", prompt.given)
        layout = layout.rolled() if mismatched else layout
        code = self.head(self.shown(images, layout))
        labels = layout.labels[layout.present]
        logits = self.head.unconditional(code) + self.head.conditional(code, labels)[:, None]
        return Verdict(logits, self.head.embed(code), labels)


class ShapeJudge(ObjectJudge):
    """Obj-GAN's object-wise and shape discriminators in one: it also sees each object's mask."""

    channels = 4

    def shown(self, images: Tensor, layout: Layout) -> Tensor:
        masks = F.pad(layout.masks[layout.present][:, None], [round(MARGIN * MASK)] * 4)
        masks = F.interpolate(masks, self.side, mode="bilinear")
        return torch.cat([super().shown(images, layout), 2 * masks - 1], dim=1)


class StoryJudge(Judge):
    """StoryGAN, equation 7: the codes of all frames, side by side, times those of their sentences."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.frames = settings.generator.frames
        self.head = PatchHead(3, size, 2 * settings.discriminator.width, text, whole=False)
        self.to_code = nn.Sequential(nn.Flatten(), nn.Linear(16 * self.head.to_sentence.in_features, text))
        self.verdict = nn.Linear(self.frames * text, 1)

    def forward(self, images: Tensor, prompt: Prompt, mismatched: bool = False) -> Verdict:
        stories = len(images) // self.frames
        seen = self.to_code(self.head(images).whole).reshape(stories, -1)
        told = unit(prompt.sentence).reshape(stories, -1).roll(int(mismatched), 0)
        return Verdict(self.verdict(seen * told), seen, told)
