"""A run's `report.json` and `report.html`."""

import copy
import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import torch

from mirrorlab.corpus.errors import log
from mirrorlab.eval.images import extract
from mirrorlab.eval.images.protocols import load_protocol
from mirrorlab.eval.images.scorer import ImageScorer
from mirrorlab.eval.metric import own_caption_metrics
from mirrorlab.eval.score import scores_to_json
from mirrorlab.evaluation.evaluator import OUR_PROTOCOL, EvaluationResults, Evaluator
from mirrorlab.evaluation.networks import image_scorer
from mirrorlab.evaluation.variety import REPEATED_PROMPTS, SEARCHED_IMAGES
from mirrorlab.pipeline import Pipeline
from mirrorlab.report.files import NUMBERS, PAGE, SHEET, report_outputs
from mirrorlab.report.page import render, sample_sheet
from mirrorlab.report.ratings import refresh_ratings
from mirrorlab.runs.caption_length import cut_of
from mirrorlab.runs.folder import Run
from mirrorlab.settings import decoding_of
from mirrorlab.shared_encoders.image.cache import live_features
from mirrorlab.stages.context import StageContext
from mirrorlab.training import distributed
from mirrorlab.training.progress import Clock

FORMAT = 1
CAPTION_METRICS = ("bleu", "rouge_l", "cider_d", "vocabulary", "novel", "dangling")
SHARE = 0.12  # of the job's minutes, the most that scoring should take
FEWEST_SAMPLES = 250
FIXED_SECONDS = 6.0  # charts, intervals and the page
PROBE = 16


class Reporter:
    """Made before training: it loads the metrics' networks, and says how many `seconds` it needs."""

    def __init__(self, context: StageContext, coming: Collection[str], budget: float | None) -> None:
        self.run = context.components.run
        pipeline = Pipeline(context.components)
        protocol = load_protocol(OUR_PROTOCOL)
        self.parts = {name for name in ("generator", "captioner") if name in coming or self.run.holds(name)}
        self.outputs = report_outputs(self.run, with_sheet="generator" in self.parts)
        scorer = None
        if "generator" in self.parts:
            scorer = image_scorer(pipeline, context.data, protocol, context.quiet, coming=coming)
            scorer.failures.report()
        samples = min(context.settings.report.samples, len(context.pairs("test")))
        self.seconds = 0.0
        if budget is not None:
            scoring, own = distributed.broadcast(_seconds_per_sample(context, scorer, self.parts))
            while samples // 2 >= FEWEST_SAMPLES and samples * (3 * scoring + own) > SHARE * budget:
                samples //= 2
            further = min(samples, REPEATED_PROMPTS) + 2 * min(samples, SEARCHED_IMAGES)  # for variety and copies
            self.seconds = FIXED_SECONDS + samples * (scoring + own) + further * scoring
        if scorer:
            log.info("Extracting the features of %d real test images.", samples)
        self.evaluator = Evaluator(pipeline, context.data, protocol, scorer, samples, context.quiet)
        if _seen_beforehand(context, self.parts):
            self.evaluator.features(context.components.built("trunk"))

    @staticmethod
    def written(run: Run) -> bool:
        return all((run.path / name).is_file() for name in (NUMBERS, PAGE))

    def evaluate(self, captions: bool) -> EvaluationResults:
        results = self.evaluator.evaluate(captions, [*CAPTION_METRICS, *own_caption_metrics()])
        if self.evaluator.scorer:
            self.evaluator.scorer.failures.report()
        return results

    def write(self, clock: Clock) -> None:
        run = self.run
        index = self.run.index
        log.info("Scoring on %d test images.", len(self.evaluator.examples))
        results = self.evaluate("captioner" in self.parts)
        if not distributed.is_main_process():
            return
        shown = {"recipe", "preset", "settings", "pretrained", "started_from", "encoders_from", "stages", "resumed_at"}
        cut = cut_of(self.evaluator.data.corpus, run.settings)
        report: dict[str, Any] = {
            "format": FORMAT,
            **scores_to_json(results.scores),
            **index.model_dump(mode="json", include=shown),
            "data": index.data.model_dump(exclude={"path"}),
            "truncation": {**asdict(cut), "serious": cut.serious, "message": cut.message},
            "device": self.evaluator.pipeline.device.type,
            "seconds": round(clock.spent, 1),
        }
        page = render(run, report, self.evaluator, results)
        if len(results.generated):
            self.outputs.write(run.path / SHEET, sample_sheet(results))
        self.outputs.write_json(run.path / NUMBERS, report)
        self.outputs.write(run.path / PAGE, page)
        refresh_ratings(run)
        log.info("Wrote %s.", run.path / PAGE)


def _seen_beforehand(context: StageContext, parts: Collection[str]) -> bool:
    """Whether the backbone's work on the test images can be done, and cached, before training."""
    return set(parts) == {"captioner"} and context.settings.trunk.fixed


@torch.no_grad()
def _seconds_per_sample(
    context: StageContext, scorer: ImageScorer | None, parts: Collection[str]
) -> tuple[float, float]:
    """For one pass of the metrics' networks, and for the run's own; timed on copies, which may be untrained."""
    pairs = context.pairs("test")
    pixels = pairs.pixels[pairs.spread(PROBE)]
    started = time.monotonic()
    for network in scorer.extractors() if scorer else ():
        extract(network, pixels)
    scoring = time.monotonic() - started
    names = ("trunk", *parts, *["text_encoder"] * ("generator" in parts))
    own = {name: copy.deepcopy(context.components.built(name)).eval() for name in names}
    text = Pipeline(context.components).text([pairs.examples[row].captions[0] for row in pairs.spread(PROBE)])
    started = time.monotonic()
    image = live_features(own["trunk"], pairs).at(pairs.spread(PROBE))
    started = time.monotonic() if _seen_beforehand(context, parts) else started
    if "generator" in own and not own["generator"].needs:  # the others cost about as much as the captioner
        own["generator"].sample(own["text_encoder"](text)).images[-1].cpu()
    image = context.captioner_conditioning.for_timing(image)
    if "captioner" in own and not own["captioner"].no_likelihood:  # the others cost little, and cannot speak yet
        own["captioner"].describe(image, decoding_of(context.settings))
    return scoring / len(pixels), (1 + ("generator" in own)) * (time.monotonic() - started) / len(pixels)
