"""The losses that draw an image toward its caption, its class or its real twin, with the others as negatives."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.shared_encoders.damsm import contrast, cosines
from mirrorlab.t2i.discriminators.heads import Code
from mirrorlab.t2i.losses.adversarial import total
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered

CONTRAST_SCALE = 10.0
WORD_SCALES = (5.0, 5.0, 50.0)  # XMC-GAN's: of attention, of the soft maximum over words, and of the logits
# SD-GAN's alpha and margin.
NEAR = 0.1
FAR = 1.0

Codes = Iterable[tuple[Any, Code]]


def of_real(step: GanStep, term: str) -> Codes:
    return ((head, real) for head, real, _ in step.codes(term))


def _contrast(step: GanStep, own: Tensor, others: Tensor) -> Tensor:
    return contrast(CONTRAST_SCALE * cosines(own, gathered(others)), step.batch.alike) / 2


def sentence_contrast(step: GanStep, codes: Codes) -> Tensor:
    return total(_contrast(step, head.embed(code), step.meaning) for head, code in codes)


def word_contrast(step: GanStep, codes: Codes) -> Tensor:
    """XMC-GAN, equations 8 and 9: each word against the discriminator's regions that it attends to."""
    words = F.normalize(gathered(step.text.words), dim=-1)
    mask = gathered(step.text.mask)
    losses = []
    for _, code in codes:
        assert code.regions is not None
        regions = F.normalize(code.regions.movedim(1, -1).flatten(1, 2), dim=-1)  # [P, R, D]
        similarity = words.flatten(0, 1) @ regions.mT  # [P, C T, R]
        attention = (WORD_SCALES[0] * similarity).softmax(dim=2)
        relevance = (attention * similarity).sum(dim=2) / (attention @ regions).norm(dim=2).clamp(min=1e-6)
        relevance = (WORD_SCALES[1] * relevance).unflatten(1, mask.shape).masked_fill(~mask, -torch.inf)
        losses.append(contrast(WORD_SCALES[2] / WORD_SCALES[1] * relevance.logsumexp(dim=2), step.batch.alike) / 2)
    return total(losses)


def image_contrast(step: GanStep) -> Tensor:
    """XMC-GAN: a generated image should be nearest to the real one of its caption, for discriminator and backbone."""
    pairs = zip(step.live_codes("picture_contrast"), of_real(step, "picture_contrast"), strict=True)
    losses = [_contrast(step, fake.pooled, real.pooled.detach()) for (_, fake), (_, real) in pairs]
    return total([*losses, _contrast(step, step.fake.features.pooled, step.real.features.pooled)])


def siamese(step: GanStep, codes: Codes) -> Tensor:
    """SD-GAN, equation 2. The two halves of the batch hold the same images under different captions."""
    alike = gathered(step.batch.alike)
    losses = []
    half = len(alike) // 2
    differs = ~alike[:half, half:].roll(-1, 1).diagonal()
    for _, code in codes:
        first, second = gathered(F.normalize(code.whole.flatten(1).float(), dim=1)).chunk(2)
        near = F.pairwise_distance(first, second).clamp(min=NEAR).square().mean()
        far = (FAR - F.pairwise_distance(first, second.roll(-1, 0))).relu().square()
        losses.append((near + (far * differs).sum() / differs.sum().clamp(min=1)) / 2)
    return total(losses)


def classification(step: GanStep, codes: Codes) -> Tensor:
    """TAC-GAN's auxiliary classifier."""
    assert step.classes is not None
    return total(F.cross_entropy(head.classify(code).float(), step.classes) for head, code in codes)


def damsm(step: GanStep) -> Tensor:
    pairs = step.fake.features, step.text, step.batch.alike
    return step.networks.damsm.word_loss(*pairs) + step.networks.damsm.sentence_loss(*pairs)
