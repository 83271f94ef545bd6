"""Scores of a captioner beyond its best caption: perplexity, and dense captioning's mAP."""

from collections.abc import Sequence
from itertools import chain

import torch

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.corpus.examples import Example
from mirrorlab.eval import captions
from mirrorlab.eval.captions.metrics.dense import METEORS, OVERLAPS, dense_map
from mirrorlab.eval.images.features import batches
from mirrorlab.eval.score import Score, Scores
from mirrorlab.evaluation.samples import Samples
from mirrorlab.inference.generation import BATCH
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.distributed import distributed_map


def no_perplexity(pipeline: Pipeline, data: Data) -> str | None:
    if pipeline.captioning.conditioning.finds_regions:
        return "It is for captioners that describe a whole image."
    reason = pipeline.components.built("captioner").no_likelihood
    return reason and f"It needs a likelihood from the captioner, but {reason}."


def perplexity(samples: Samples) -> Scores:
    """Of each image's first reference."""
    pipeline = samples.pipeline
    captioner = pipeline.components.trained("captioner")

    @torch.no_grad()
    def work(batch: tuple[Sequence[Example], ImageFeatures]) -> list[tuple[float, int]]:
        output = captioner(batch[1], pipeline.prompts.text([example.captions[0] for example in batch[0]]))
        return list(zip(output.nll.sum(dim=1).tolist(), output.counts.tolist(), strict=True))

    features = samples.features(pipeline.components.trained("trunk"))
    parts = distributed_map(work, zip(batches(samples.examples, BATCH), features, strict=True))
    nll, counts = zip(*chain.from_iterable(parts), strict=True)
    words = (
        pipeline.settings.caption.pretrained if captioner.reads_images else key_of(pipeline.prompts.vocabulary.words)
    )
    return {"perplexity": captions.perplexity(nll, counts, protocol={**samples.stated, "vocabulary": words})}


def no_regions(pipeline: Pipeline, data: Data) -> str | None:
    return None if pipeline.captioning.conditioning.finds_regions else "It is for captioners that describe regions."


def regions(samples: Samples) -> Scores:
    examples, said = samples.examples, samples.described
    true_regions = samples.pipeline.captioning.conditioning.true_regions

    def meteor(phrases: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
        scores = captions.score_each(dict(enumerate(phrases)), dict(enumerate(references)), ["meteor"])
        return list(scores["meteor"].values())

    try:
        value = dense_map([one.spots for one in said], [*map(true_regions, examples)], meteor, METEORS)
    except InputError as error:
        log.warning("dense_map is left out. %s", error)
        return {}
    return {"dense_map": Score(value, {"overlaps": OVERLAPS, "meteor_above": METEORS, "pictures": len(examples)})}
