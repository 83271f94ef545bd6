"""How many test images a report scores, so that scoring keeps to its share of the run's minutes."""

import copy
import time
from collections.abc import Collection
from dataclasses import dataclass

import torch

from mirrorlab.eval.images import extract
from mirrorlab.eval.images.features import embed_texts
from mirrorlab.eval.images.protocols import load_protocol
from mirrorlab.eval.images.scorer import ImageScorer
from mirrorlab.eval.metric import Names
from mirrorlab.evaluation.metrics.variety import SEARCHED_IMAGES
from mirrorlab.evaluation.networks import image_scorer
from mirrorlab.evaluation.samples import OUR_PROTOCOL, REPEATED_PROMPTS
from mirrorlab.evaluation.selection import select_metrics
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.settings import decoding_of
from mirrorlab.shared_encoders.image.cache import live_features
from mirrorlab.training import distributed

SHARE = 0.12  # of the job's minutes, the most that scoring should take
FEWEST = 250
FEWEST_COSTLY = 30  # with fewer images, Inception and SigLIP are left out
MOST_COSTLY_ON_CPU = 250
LOADING_SECONDS = 12.0  # of Inception and SigLIP, with timing them
LEAST_COSTLY_SECONDS = 60  # on a CPU, a shorter share is not worth loading them for
FIXED_SECONDS = 6.0  # charts, intervals and the page
PROBE = 16
COSTLY_PROBE = 4
PASSES = 3  # of generated, test and training images; and of prompts, generated captions and references


@dataclass(frozen=True)
class Sizes:
    samples: int
    costly_samples: int  # for Inception and SigLIP; 0 where they are left out
    seconds: float = 0.0  # needed after training


def worth_loading_costly(context: StageContext, budget: float | None) -> bool:
    return budget is None or context.components.device.type != "cpu" or SHARE * budget >= LEAST_COSTLY_SECONDS


def sizes_for(
    context: StageContext,
    scorer: ImageScorer | None,
    costly: ImageScorer | None,
    parts: Collection[str],
    budget: float | None,
) -> Sizes:
    """The counts are halved until they fit, so that runs of like budgets get the same."""
    samples = min(context.settings.report.samples, len(context.pairs("test")))
    few = min(samples, MOST_COSTLY_ON_CPU) if context.components.device.type == "cpu" else samples
    few = few if costly else 0
    if budget is None:
        return Sizes(samples, few)
    timed = _seconds_to_score(context, scorer, PROBE), _seconds_to_score(context, costly, COSTLY_PROBE)
    scoring, heavy, own = distributed.broadcast((*timed, _own(context, parts)))

    def further(count: int) -> int:  # for variety and copies
        return min(count, REPEATED_PROMPTS) + 2 * min(count, SEARCHED_IMAGES)

    left = SHARE * budget - FIXED_SECONDS
    while samples // 2 >= FEWEST and samples * (PASSES * scoring + own) > (left / 3 if costly else left):
        samples //= 2
    left -= samples * (PASSES * scoring + own) + further(samples) * scoring
    few = min(few, samples)
    while few and LOADING_SECONDS + few * (PASSES * heavy + own) > left:
        few = few // 2 if few // 2 >= FEWEST_COSTLY else 0
    after = samples * (scoring + own) + further(samples) * scoring + few * (1.25 * heavy + own)
    return Sizes(samples, few, FIXED_SECONDS + after)


def seconds_to_evaluate(context: StageContext, parts: Collection[str], metrics: Names) -> float:
    """A rough figure for one test image, without the work on real images, which is cached."""
    selected = select_metrics(metrics) if metrics else None
    scored = [
        name for name in ("generator", "captioner") if name in parts and (not selected or name in selected.parts())
    ]
    scorer = None
    if "generator" in scored:
        protocol, requests = load_protocol(OUR_PROTOCOL), selected.images if selected else None
        scorer = image_scorer(Pipeline(context.components), context.data, protocol, True, requests, coming=parts)
    return _seconds_to_score(context, scorer, COSTLY_PROBE) + context.settings.sampling.best_of * _own(context, scored)


def seen_beforehand(context: StageContext, parts: Collection[str]) -> bool:
    """Whether the backbone's work on the test images can be done, and cached, before training."""
    return set(parts) == {"captioner"} and context.settings.trunk.fixed


def _seconds_to_score(context: StageContext, scorer: ImageScorer | None, count: int) -> float:
    """For one pass of an image and a caption through the metrics' networks."""
    pairs = context.pairs("test")
    rows = pairs.spread(count)
    started = time.monotonic()
    if scorer:
        for network in scorer.extractors():
            extract(network, pairs.pixels[rows])
            if network.texts:
                embed_texts(network.texts, [pairs.examples[row].captions[0] for row in rows], network.device)
    return (time.monotonic() - started) / len(rows)


@torch.no_grad()
def _own(context: StageContext, parts: Collection[str]) -> float:
    """Seconds of the run's own networks for one sample; timed on copies, which may be untrained."""
    pairs = context.pairs("test")
    rows = pairs.spread(PROBE)
    names = ["trunk", *parts, "text_encoder"] if "generator" in parts else ["trunk", *parts]
    own = {name: copy.deepcopy(context.components.built(name)).eval() for name in names}
    text = Pipeline(context.components).prompts.text([pairs.examples[row].captions[0] for row in rows])
    started = time.monotonic()
    image = live_features(own["trunk"], pairs).at(rows)
    started = time.monotonic() if seen_beforehand(context, parts) else started
    if "generator" in own and not own["generator"].needs:  # the others cost about as much as the captioner
        own["generator"].sample(own["text_encoder"](text)).images[-1].cpu()
    image = context.captioner_conditioning.for_timing(image)
    if "captioner" in own and not own["captioner"].no_likelihood:  # the others cost little, and cannot speak yet
        own["captioner"].describe(image, decoding_of(context.settings))
    return (1 + ("generator" in own)) * (time.monotonic() - started) / len(rows)
