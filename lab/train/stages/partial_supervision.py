"""Partially specified sequence supervision, PS3 (Anderson, Gould and Johnson 2018).

A label says that an image's caption holds a word, and no more. In every step, constrained beam search completes such
captions with the captioner as it stands, and it then learns from them as from any other: online EM.
"""

import torch
from torch import Tensor

from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.losses import mean_loss
from mirrorlab.corpus.batches import Text
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.settings import decoding_of
from mirrorlab.train.stages.new_words import LossAt, labelled_images, with_term
from mirrorlab.training import distributed
from mirrorlab.training.job import Job


def _completed_loss(context: StageContext, captioner: AutoregressiveCaptioner) -> LossAt:
    settings = context.settings.caption
    labelled, labels = labelled_images(context)
    wanted = {label: Constraints.every([label], {}) for label in set(labels)}
    pairs = labelled.pairs("train")
    features = labelled.features(context.components.built("trunk"), "train")
    decoding = decoding_of(context.settings)

    def loss_at(step: int) -> Tensor:
        if step < settings.labelled_after:
            return torch.zeros((), device=pairs.device)
        rows = labelled.rows_at("labelled", pairs, settings.labelled_batch, step)
        rows = rows[distributed.local_slice(len(rows))]
        image = features.at(rows)
        completed = captioner.eval().describe_with(image, decoding, [wanted[labels[row]] for row in rows])
        text = Text.encode([one.text for one in completed], pairs.vocabulary, pairs.max_words, pairs.device)
        return mean_loss(captioner.train()(image, text))

    return loss_at


def with_completed_captions(job: Job, context: StageContext) -> Job:
    """The captioner's job, in which each labelled image weighs as much as a captioned one."""
    settings = context.settings.caption
    loss_at = _completed_loss(context, job.components["captioner"])
    return with_term(job, "labelled", settings.labelled_batch / settings.batch, loss_at)
