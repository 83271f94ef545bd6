"""The `layout` stage: the planner learns which objects a caption calls for, and where they may lie."""

from collections.abc import Callable
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.t2i.base.layout import WithObjects
from mirrorlab.t2i.base.stages import PreStage, RunData, Uncaptioned
from mirrorlab.t2i.models.objgan.planner import Plan, Planner, in_caption_order
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.job import Components, Job, Phase, Term
from mirrorlab.training.randomness import steps_per_epoch


def layout_job(run: RunData, gan: GanSettings, uncaptioned: Callable[[], Uncaptioned]) -> Job:
    settings = gan.layout
    most = WithObjects.of(gan.generator).objects
    train = run.pairs("train")
    encoder = run.components.trained("text_encoder")
    planner = run.components.to_train("planner")

    def losses(planner: Planner, batch: Batch, split: str) -> dict[str, Tensor]:
        examples = run.pairs(split).examples
        objects = (examples[row].extras.largest(most).objects for row in batch.rows)
        listed = [in_caption_order(*pair) for pair in zip(objects, batch.text.words, strict=True)]
        with torch.no_grad():
            text = encoder(batch.text)
        return planner(text, Plan.of(listed, train.vocabulary, train.device))

    def validate(networks: Components) -> dict[str, float]:
        found = [losses(networks["planner"], batch, "val") for batch in run.validation_batches()]
        return {f"{name}_log_likelihood": -fmean(one[name].item() for one in found) for name in found[0]}

    terms: dict[str, tuple[float, Term]] = {
        "labels": (1.0, lambda step: step["labels"]),
        "boxes": (0.2, lambda step: step["boxes"]),
    }
    return Job(
        {"planner": planner},
        [Phase("planner", ["planner"], terms, settings.optimiser)],
        lambda step: losses(planner, run.batch_at("layout", train, settings.batch, step), "train"),
        steps_per_epoch(len(train), settings.batch),
        ema=["planner"],
        validate=validate,
        keep_highest="labels_log_likelihood" if run.can_compare else None,
    )


def _planner(settings: GanSettings, vocabulary: Vocabulary, part: Callable[[str], Any], text: int) -> Planner:
    return Planner(vocabulary, text, settings.layout.width)


LAYOUT_STAGE = PreStage("layout", "planner", _planner, layout_job)
