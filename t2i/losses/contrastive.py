"""The losses that draw an image toward its caption, its class or the real image, with the others as negatives."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.damsm import contrast, cosines
from mirrorlab.t2i.discriminators.base import Features, Head
from mirrorlab.t2i.generators.base import generator_class
from mirrorlab.t2i.losses.adversarial import check_reads_sentence
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered

CONTRAST_SCALE = 10.0
WORD_SCALES = (5.0, 5.0, 50.0)  # XMC-GAN's: of attention, of the soft maximum over words, and of the logits
# SD-GAN's alpha and margin.
NEAR = 0.1
FAR = 1.0

HeadFeatures = Iterable[tuple[Head, Features]]


def _of_real(step: GanStep, loss: str) -> HeadFeatures:
    return ((head, real) for head, real, _ in step.d_features(loss))


def _contrast(step: GanStep, own: Tensor, others: Tensor) -> Tensor:
    return contrast(CONTRAST_SCALE * cosines(own, gathered(others)), step.batch.alike) / 2


def sentence_contrast(step: GanStep, heads: HeadFeatures) -> Tensor:
    embeddings = torch.stack([head.embed(features) for head, features in heads], dim=1)  # [B, heads, D]
    return _contrast(step, embeddings, step.sentence_embedding)


@d_loss("contrastive")
def d_sentence_contrast(step: GanStep) -> Tensor:
    return sentence_contrast(step, _of_real(step, "contrastive"))


@g_loss("contrastive", trained_by="contrastive")
def g_sentence_contrast(step: GanStep) -> Tensor:
    return sentence_contrast(step, step.g_features("contrastive"))


def word_contrast(step: GanStep, heads: HeadFeatures) -> Tensor:
    """XMC-GAN, equations 8 and 9: each word against the discriminator's regions that it attends to."""
    words = F.normalize(gathered(step.text.words), dim=-1)
    mask = gathered(step.text.mask)
    losses = []
    for _, features in heads:
        assert features.regions is not None
        regions = F.normalize(features.regions.movedim(1, -1).flatten(1, 2), dim=-1)  # [P, R, D]
        similarity = words.flatten(0, 1) @ regions.mT  # [P, C T, R]
        attention = (WORD_SCALES[0] * similarity).softmax(dim=2)
        relevance = (attention * similarity).sum(dim=2) / (attention @ regions).norm(dim=2).clamp(min=1e-6)
        relevance = (WORD_SCALES[1] * relevance).unflatten(1, mask.shape).masked_fill(~mask, -torch.inf)
        losses.append(contrast(WORD_SCALES[2] / WORD_SCALES[1] * relevance.logsumexp(dim=2), step.batch.alike) / 2)
    return total(losses)


@d_loss("word_contrast", check_reads_sentence, reads_words=True)
def d_word_contrast(step: GanStep) -> Tensor:
    return word_contrast(step, _of_real(step, "word_contrast"))


@g_loss("word_contrast", check_reads_sentence, reads_words=True, trained_by="word_contrast")
def g_word_contrast(step: GanStep) -> Tensor:
    return word_contrast(step, step.g_features("word_contrast"))


@g_loss("picture_contrast")
def g_image_contrast(step: GanStep) -> Tensor:
    """XMC-GAN: a generated image should be nearest to the real one of its caption, for discriminator and backbone."""
    pairs = zip(step.g_features("picture_contrast"), _of_real(step, "picture_contrast"), strict=True)
    losses = [_contrast(step, fake.pooled, real.pooled.detach()) for (_, fake), (_, real) in pairs]
    return total([*losses, _contrast(step, step.fake.features.pooled, step.real.features.pooled)])


def siamese(step: GanStep, heads: HeadFeatures) -> Tensor:
    """SD-GAN, equation 2. The two halves of the batch hold the same images under different captions."""
    alike = gathered(step.batch.alike)
    losses = []
    half = len(alike) // 2
    differs = ~alike[:half, half:].roll(-1, 1).diagonal()
    for _, features in heads:
        first, second = gathered(F.normalize(features.last.flatten(1).float(), dim=1)).chunk(2)
        near = F.pairwise_distance(first, second).clamp(min=NEAR).square().mean()
        far = (FAR - F.pairwise_distance(first, second.roll(-1, 0))).relu().square()
        losses.append((near + (far * differs).sum() / differs.sum().clamp(min=1)) / 2)
    return total(losses)


def _check_siamese(settings: GanSettings, size: int) -> None:
    odd_sketches = generator_class(settings.generator).sketch_generator and settings.sketch.batch % 2
    if settings.batch % 2 or settings.batch < 4 or odd_sketches:
        raise InputError("The siamese loss takes each image twice, so the batch must be even, and at least 4.")


@d_loss("siamese", _check_siamese)
def d_siamese(step: GanStep) -> Tensor:
    return siamese(step, ((head, fake) for head, _, fake in step.d_features("siamese")))


@g_loss("siamese", _check_siamese)
def g_siamese(step: GanStep) -> Tensor:
    return siamese(step, step.g_features("siamese"))


def classification(step: GanStep, heads: HeadFeatures) -> Tensor:
    """TAC-GAN's auxiliary classifier."""
    assert step.classes is not None
    return total(F.cross_entropy(head.classify(features).float(), step.classes) for head, features in heads)


def _check_classes(settings: GanSettings, size: int) -> None:
    if not settings.discriminator.classes:
        raise InputError("The class loss needs t2i.discriminator.classes: at least as many as the data has.")


@d_loss("class", _check_classes)
def d_classification(step: GanStep) -> Tensor:
    return classification(step, _of_real(step, "class"))


@g_loss("class", _check_classes, trained_by="class")
def g_classification(step: GanStep) -> Tensor:
    return classification(step, step.g_features("class"))


@g_loss("damsm", reads_words=True, from_text=True)
def damsm(step: GanStep) -> Tensor:
    """AttnGAN's L_DAMSM on the generated images, by the frozen encoders."""
    pairs = step.fake.features, step.text, step.batch.alike
    return step.networks.damsm.word_loss(*pairs) + step.networks.damsm.sentence_loss(*pairs)
