"""The contrastive loss of images and sentences, with the batch's others as negatives."""

from collections.abc import Iterable

import torch
from torch import Tensor

from mirrorlab.shared_encoders.damsm import contrast, cosines
from mirrorlab.t2i.base.discriminator import Features, Head
from mirrorlab.t2i.losses.base import d_loss, g_loss
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered

CONTRAST_SCALE = 10.0

HeadFeatures = Iterable[tuple[Head, Features]]


def real_features(step: GanStep, loss: str) -> HeadFeatures:
    return ((head, real) for head, real, _ in step.d_features(loss))


def cosine_contrast(step: GanStep, own: Tensor, others: Tensor) -> Tensor:
    return contrast(CONTRAST_SCALE * cosines(own, gathered(others)), step.batch.alike) / 2


def sentence_contrast(step: GanStep, heads: HeadFeatures) -> Tensor:
    embeddings = torch.stack([head.embed(features) for head, features in heads], dim=1)  # [B, heads, D]
    return cosine_contrast(step, embeddings, step.sentence_embedding)


@d_loss("contrastive")
def d_sentence_contrast(step: GanStep) -> Tensor:
    return sentence_contrast(step, real_features(step, "contrastive"))


@g_loss("contrastive", trained_by="contrastive")
def g_sentence_contrast(step: GanStep) -> Tensor:
    return sentence_contrast(step, step.g_features("contrastive"))
