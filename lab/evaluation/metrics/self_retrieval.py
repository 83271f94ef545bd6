"""Self-retrieval (Liu et al. 2018): whether a generated caption finds its own image among all that are scored."""

from collections.abc import Sequence

import numpy as np

from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.eval.images.arrays import mean_interval, paired_units
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.networks.backbones import network_suffix
from mirrorlab.eval.images.networks.matching import Matcher
from mirrorlab.eval.images.selection import DAMSM
from mirrorlab.eval.metric import Role
from mirrorlab.eval.score import Score, Scores, stating
from mirrorlab.evaluation.metrics.retrieval import RANKS, ranks_of
from mirrorlab.evaluation.samples import Samples
from mirrorlab.evaluation.selection import select_metrics
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data


def why_not(pipeline: Pipeline, data: Data) -> str | None:
    return "It is for runs without an extra input." if pipeline.settings.needs else None


def compute(samples: Samples) -> Scores:
    """By the independent judges of R-precision. Those that are not loaded are so only if it is asked for by name."""
    scorer, reference = samples.scorer, samples.reference
    if "self_retrieval" in samples.named and not (
        scorer and any(task.metric.network is Role.MATCHING for task in scorer.tasks)
    ):
        scorer = samples.scorer_for(select_metrics("r_precision").images)
        reference = samples.reference_for(scorer, None)
    if scorer is None or reference.images is None:
        return {}
    scores: dict[str, Score] = {}
    with scorer.failures.of("self_retrieval"):
        people = [next(filter(has_words, example.captions)) for example in samples.examples]
        for matcher, remark in scorer.matchers(reference):
            if matcher.network.name != DAMSM:
                found = self_retrieval(matcher, reference.images, samples.captions, people)
                scores |= stating(found, samples.stated | remark)
    if scorer is not samples.scorer:
        scorer.failures.report()
    return scores


def self_retrieval(matcher: Matcher, images: ImageSet, said: Sequence[str], references: Sequence[str]) -> Scores:
    """The real value is that of the `references`, one for each image."""
    vectors = matcher.images(images.features(matcher.network).vectors)
    own = np.arange(len(vectors))[:, None].repeat(2, axis=1)

    def ranks(captions: Sequence[str]) -> np.ndarray:
        candidates, queries = paired_units(vectors, matcher.texts(captions), "Self-retrieval")
        return ranks_of(queries, candidates, own)

    ours, theirs = ranks(said), ranks(references)
    stated = {**matcher.protocol, "pictures": len(vectors)}
    scores = {}
    for k in RANKS:
        hits = 100.0 * (ours < k)
        name = f"self_retrieval_{k}_{network_suffix(matcher.network.name)}"
        real = 100 * float((theirs < k).mean())
        scores[name] = Score(float(hits.mean()), stated, mean_interval(hits, None, 0, 100), real, hits.tolist())
    return scores
