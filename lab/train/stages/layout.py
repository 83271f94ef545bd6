"""The planner learns which objects a caption calls for, and where they may lie."""

from statistics import fmean

import torch
from torch import Tensor

from mirrorlab.corpus.batches import Batch
from mirrorlab.runs.context import StageContext
from mirrorlab.t2i.models.objgan.planner import Plan, Planner, in_caption_order
from mirrorlab.training.job import Components, Job, Phase, Term
from mirrorlab.training.randomness import steps_per_epoch


def layout_job(context: StageContext) -> Job:
    settings = context.settings.t2i.layout
    most = context.settings.t2i.generator.objects
    train = context.pairs("train")
    encoder = context.components.trained("text_encoder")
    planner = context.components.to_train("planner")

    def losses(planner: Planner, batch: Batch, split: str) -> dict[str, Tensor]:
        examples = context.data.corpus.splits[split]
        objects = (examples[row].extras.largest(most).objects for row in batch.rows)
        listed = [in_caption_order(*pair) for pair in zip(objects, batch.text.words, strict=True)]
        with torch.no_grad():
            text = encoder(batch.text)
        return planner(text, Plan.of(listed, train.vocabulary, train.device))

    def validate(networks: Components) -> dict[str, float]:
        found = [losses(networks["planner"], batch, "val") for batch in context.validation_batches()]
        return {f"{name}_log_likelihood": -fmean(one[name].item() for one in found) for name in found[0]}

    terms: dict[str, tuple[float, Term]] = {
        "labels": (1.0, lambda step: step["labels"]),
        "boxes": (0.2, lambda step: step["boxes"]),
    }
    return Job(
        {"planner": planner},
        [Phase("planner", ["planner"], terms, settings.optimiser)],
        lambda step: losses(planner, context.batch_at("layout", train, settings.batch, step), "train"),
        steps_per_epoch(len(train), settings.batch),
        ema=["planner"],
        validate=validate,
        keep_highest="labels_log_likelihood" if context.can_compare else None,
    )
