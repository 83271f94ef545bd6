"""MirrorGAN (Qiao et al. 2019): the generator of `stacked.py` with GLAM, and a captioner that re-describes.

STREAM is its semantic text regeneration and alignment module.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor, nn

from mirrorlab.corpus.batches import Text
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.attention import REFINERS, Slot
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.models.attngan import WordAttention
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.devices import laid_out
from mirrorlab.training.distributed import gathered


@REFINERS.register("global-local-attention")
class GLAM(WordAttention):
    """MirrorGAN's global-local collaborative attentive module: attention to words (equation 4) and the sentence (5).

    As in the official code, sentence attention is a softmax over channels.
    """

    def __init__(self, slot: Slot) -> None:
        super().__init__(slot)
        self.to_sentence = nn.Linear(slot.condition, slot.hidden)
        self.compare = nn.Linear(slot.hidden, slot.hidden, bias=False)
        self.merge = nn.Conv2d(3 * slot.hidden, self.width, 1, bias=False)

    def forward(self, hidden: Tensor, text: TextFeatures, condition: Tensor) -> tuple[Tensor, Tensor]:
        with_words, attention = super().forward(hidden, text, condition)  # [B, 2C, H, W]
        sentence = self.to_sentence(condition)[:, None, None, :]  # [B, 1, 1, C]
        sentence_attention = self.compare(hidden.movedim(1, -1) * sentence).softmax(dim=-1)  # [B, H, W, C]
        sentence_context = laid_out((sentence * sentence_attention).movedim(-1, 1))
        return self.merge(torch.cat([with_words, sentence_context], dim=1)), attention


class Redescriber(Protocol):
    """All that STREAM needs of a captioner."""

    def nll(self, image: ImageFeatures, text: Text) -> Tensor:
        """[B]: the negative log-likelihood of each caption for its image, per token."""


@dataclass(frozen=True)
class STREAM:
    """A captioner should find the caption again in the generated image: L_stream = -mean_t log p_t(T_t).

    The gradient passes through the captioner and the backbone to the generator, and moves neither of them.
    """

    redescriber: Redescriber

    def __call__(self, image: ImageFeatures, caption: Text) -> Tensor:
        return self.redescriber.nll(image, caption).mean()

    def contrast(self, image: ImageFeatures, caption: Text, alike: Tensor) -> Tensor:
        """A caption should be likelier for its own image than for the batch's others, so common words cancel."""
        everyone = replace(image, maps=[]).each(gathered)
        nll = self.redescriber.nll(everyone, caption.repeated(len(everyone.regions))).view(len(everyone.regions), -1)
        logits = -nll.T.float() * (caption.mask.sum(dim=1) + caption.whole)[:, None]  # [captions, images]
        return -gathered(logits.masked_fill(alike, -torch.inf)).log_softmax(dim=1).diagonal().mean()


@g_loss("redescription", from_text=True)
def stream_loss(step: GanStep) -> Tensor:
    assert step.networks.stream is not None
    return step.networks.stream(step.fake.features, step.batch.text)


@g_loss("redescription_contrast", from_text=True)
def stream_contrast(step: GanStep) -> Tensor:
    assert step.networks.stream is not None
    return step.networks.stream.contrast(step.fake.features, step.batch.text, step.batch.alike)
