"""Text-SeGAN (Cha, Gwon and Kung 2019): in place of TAC-GAN's class, the discriminator predicts semantic relevance.

Its negatives are chosen by the distance between captions, from easy to hard.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.t2i.losses.base import d_loss, g_loss, total
from mirrorlab.t2i.step import GanStep
from mirrorlab.training import distributed

CURRICULUM = 1000  # steps after which the negatives are the hardest
EASIEST = 0.5  # at first, a negative is the median one


def negatives(step: GanStep) -> tuple[Tensor, Tensor]:
    """For each image, a caption [B, D] of another class in the batch; and whether there is one, [B]."""
    every = distributed.gathered(step.sentence_embedding)
    itself = torch.eye(len(every), dtype=torch.bool, device=every.device)[distributed.local_slice(len(every))]
    excluded = step.batch.alike | itself
    order = cosines(step.sentence_embedding, every).float().masked_fill(excluded, torch.inf).argsort(dim=1)
    count = (~excluded).sum(dim=1, keepdim=True)
    hardness = EASIEST + (1 - EASIEST) * (step.number / CURRICULUM).clamp(max=1)
    # Some of the time it is an easier one, or the discriminator would forget how to tell those.
    drawn = distributed.drawn(lambda rows: torch.rand(rows, 1, device=every.device), len(count))
    rank = (hardness * drawn.sqrt() * count).long().minimum(count - 1).clamp(min=0)
    return every[order.gather(1, rank)[:, 0]], count[:, 0] > 0


@d_loss("relevance")
def d_relevance(step: GanStep) -> Tensor:
    """Only real images teach it, each with its own caption and with a negative."""
    wrong, exists = negatives(step)
    losses = []
    for head, real, _ in step.d_features("conditional"):
        losses.append(F.softplus(-head.conditional(real, step.sentence_embedding).float()).mean())
        losses.append((F.softplus(head.conditional(real, wrong).float()).flatten() * exists).mean())
    return total(losses)


@g_loss("relevance", trained_by="relevance")
def g_relevance(step: GanStep) -> Tensor:
    heads = step.g_features("conditional")
    return total(F.softplus(-head.conditional(fake, step.sentence_embedding).float()).mean() for head, fake in heads)
