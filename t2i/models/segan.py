"""The two losses that SEGAN (Tan et al. 2019) adds to AttnGAN."""

import torch.nn.functional as F
from torch import Tensor

from mirrorlab.t2i.base.generator import cannot_have, generator_class
from mirrorlab.t2i.losses.adversarial import differs_from_next, next_rows
from mirrorlab.t2i.losses.base import g_loss, total
from mirrorlab.t2i.models.modulated import BlockOptions
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.t2i.step import GanStep

MARGIN = 1.0  # between unit vectors, which lie at most 2 apart
THRESHOLD = 0.1  # of attention


@g_loss("sliding", from_text=True)
def semantic_consistency(step: GanStep) -> Tensor:
    """A siamese encoder should put a generated image near its real one, and away from another caption's real image.

    As in the focal loss, each pair is weighted by how far it still is from that: the paper's sliding loss.
    """
    embeddings = (step.networks.damsm.to_whole(view.features.pooled).float() for view in (step.fake, step.real))
    fake, real = (F.normalize(embedding, dim=1) for embedding in embeddings)
    differs = differs_from_next(step)
    too_far = F.pairwise_distance(fake, real)
    too_near = (MARGIN - F.pairwise_distance(fake[: len(differs)], next_rows(real))).relu() * differs
    return total((gap.detach() * gap.square()).sum() for gap in (too_far, too_near)) / len(fake)


def _check_attends(settings: GanSettings, size: int) -> None:
    if (
        not generator_class(settings.generator).reads_words(settings.generator)
        or BlockOptions.of(settings.generator).word_cues
    ):
        raise cannot_have(settings, "competition")


@g_loss("competition", _check_attends, reads_words=True, from_text=True)
def attention_competition(step: GanStep) -> Tensor:
    """Attention below the threshold is drawn to zero, so that only the words that matter to a pixel keep any."""
    if not step.generated.attention:
        raise cannot_have(step.settings, "competition")
    return total(maps.float().clamp(max=THRESHOLD).square().sum(dim=1).mean() for maps in step.generated.attention)
