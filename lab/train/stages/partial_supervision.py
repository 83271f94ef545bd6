"""Partially specified sequence supervision, PS3 (Anderson, Gould and Johnson 2018).

A label says that an image's caption holds a word, and no more. In every step, constrained beam search completes such
captions with the captioner as it stands, and it then learns from them as from any other: online EM.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.decoding.constraints import Constraints
from mirrorlab.caption.losses import CaptionStep, mean_loss
from mirrorlab.common.errors import InputError, some_quoted
from mirrorlab.corpus.batches import Text
from mirrorlab.runs import trained_on
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, decode_again, labels_in
from mirrorlab.runs.settings import decoding_of
from mirrorlab.train.stages.unpaired import own_images
from mirrorlab.training import distributed
from mirrorlab.training.job import Job


@dataclass(frozen=True)
class PartlyLabelledStep(CaptionStep):
    labelled: Tensor  # the loss on the completed captions


def _labelled_images(context: StageContext) -> tuple[StageContext, list[Constraints]]:
    """A context whose training split they are, and what each one's caption must hold."""
    folder = Path(context.settings.caption.labelled or "")
    labels = labels_in(folder)
    examples, _ = own_images(context, folder, "caption.labelled")
    if loose := [one.id for one in examples if "/" not in one.id]:
        raise InputError(
            f"Each image in {folder} must lie in a folder that is named for it, unlike {some_quoted(loose)}."
        )
    wanted = {name: Constraints.every([text], {}) for name, text in labels.items()}
    known = context.components.run.vocabulary.words
    if unknown := sorted({word for one in wanted.values() for word in one.words} - {*known}):
        raise InputError(f"This run began without the labels {some_quoted(unknown)}. Name a new folder with --out.")
    framing = context.settings.caption_framing
    corpus = replace(context.data.corpus, splits={"train": examples})
    data = Data(decode_again(corpus, context.settings.size, context.quiet, framing), framing)
    return replace(context, data=data, pooled=True), [wanted[one.id.partition("/")[0]] for one in examples]


def _completed_loss(context: StageContext, captioner: AutoregressiveCaptioner) -> Callable[[int], Tensor]:
    settings = context.settings.caption
    labelled, wanted = _labelled_images(context)
    pairs = labelled.pairs("train")
    if distributed.is_main_process():
        trained_on.record_further(context.components.run, pairs.pixels, labelled.data.framing)
    features = labelled.features(context.components.built("trunk"), "train")
    decoding = decoding_of(context.settings)

    def loss_at(step: int) -> Tensor:
        if step < settings.labelled_after:
            return torch.zeros((), device=pairs.device)
        rows = labelled.rows_at("labelled", pairs, settings.labelled_batch, step)
        rows = rows[distributed.local_slice(len(rows))]
        image = features.at(rows)
        completed = captioner.eval().describe_with(image, decoding, [wanted[row] for row in rows])
        text = Text.encode([one.text for one in completed], pairs.vocabulary, pairs.max_words, pairs.device)
        return mean_loss(captioner.train()(image, text))

    return loss_at


def with_labelled_images(job: Job, context: StageContext) -> Job:
    """The captioner's job, in which each labelled image weighs as much as a captioned one."""
    settings = context.settings.caption
    loss_at = _completed_loss(context, job.components["captioner"])
    (phase,) = job.phases
    term = settings.labelled_batch / settings.batch, lambda step: step.labelled
    return replace(
        job,
        phases=[replace(phase, terms={**phase.terms, "labelled": term})],
        context_at=lambda step: PartlyLabelledStep(**vars(job.context_at(step)), labelled=loss_at(step)),
    )
