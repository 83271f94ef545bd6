"""MirrorGAN's STREAM, the semantic text regeneration and alignment module (Qiao et al. 2019)."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from mirrorlab.corpus.batches import Text
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.step import GanStep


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


@g_loss("redescription", from_text=True)
def stream_loss(step: GanStep) -> Tensor:
    assert step.networks.stream is not None
    return step.networks.stream(step.fake.features, step.batch.text)
