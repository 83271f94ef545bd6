"""One run's part of an experiment's report: its scores, drift curves and sample images, stored once."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import key_of, write_json
from mirrorlab.common.text import read_stored_json
from mirrorlab.eval.comparison.saved import migrate_protocol
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.eval.score import Score, Scores
from mirrorlab.evaluation.cycles.measures import measure
from mirrorlab.evaluation.evaluate import evaluate
from mirrorlab.evaluation.report.write import Reporter
from mirrorlab.inference.figures import inline, png
from mirrorlab.inference.pipeline import Pipeline, open_pipeline
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.folder import INDEX, Run
from mirrorlab.runs.settings import flattened
from mirrorlab.train.experiments.checks import begun
from mirrorlab.train.experiments.plan import Member, Plan
from mirrorlab.train.run import work

SHOWN = 8


def _path(plan: Plan, member: Member) -> Path:
    return plan.out / "scores" / f"{member.path.name}.json"


def _key(plan: Plan, member: Member, run: Run) -> str:
    """Changes with all that the scores depend on."""
    runs = [run, *([Run.open(plan.judge)] if plan.judge and (plan.judge / INDEX).is_file() else [])]
    trained = [[(record.key, record.step, record.result) for record in one.index.stages] for one in runs]
    used: dict[str, Any] = {"sampling": True, "discriminative": {"guidance"}}
    changed = flattened(member.settings.model_dump(include=used, exclude_defaults=True))
    later = filter(None, (plan.definition.metrics, changed))
    report = member.settings.report.model_dump(exclude_none=True)
    return key_of(trained, report, plan.definition.cycles.model_dump(), *later)


def stored_scores(plan: Plan, member: Member) -> dict[str, Any] | None:
    """None unless they are of the run and the judge as these are now."""
    with suppress(InputError):
        stored = read_stored_json(_path(plan, member))
        run = begun(member)
        if run and isinstance(stored, dict) and stored.get("key") == _key(plan, member, run):
            for score in stored["scores"].values():
                score["protocol"] = migrate_protocol(score["protocol"])
            return stored
    return None


def _ordinary_scores(plan: Plan, member: Member, context: StageContext) -> Scores:
    """The `metrics` that are named; or else those of the run's own report, whether or not it writes one."""
    writes = context.settings.report.write
    if metrics := plan.definition.metrics:
        if writes:
            work(context, member.stages, time.monotonic())
        device = str(context.components.device)
        samples = min(context.settings.report.samples, len(context.pairs("test")))
        return evaluate(member.path, metrics=metrics, samples=samples, device=device, quiet=context.quiet)
    if not writes:
        return Reporter(context, (), None).evaluate()
    context.components.run.index.reported = False  # a stored report lacks each prompt's values
    return work(context, member.stages, time.monotonic())


def _entry(score: Score) -> dict[str, Any]:
    return score.to_json() | ({"each": [round(value, 6) for value in score.each]} if score.each else {})


def _samples(pipeline: Pipeline, context: StageContext) -> list[dict[str, str]]:
    """Test examples at even spacing, with noise that is the same for every run."""
    test = (context if context.settings.task == "t2i" else context.for_captioner()).pairs("test")
    rows = spread(range(len(test)), SHOWN)
    texts = [test.examples[row].captions[0] for row in rows]
    real = [test.pixels[row] for row in rows]
    shown = real
    if context.settings.task == "t2i":
        prompts = pipeline.prompts.clean(texts, warn=False)
        shown = list(pipeline.generation.images(prompts, [("sample", row) for row in rows]))
    return [
        {"text": text, "real": inline(png(original)), "picture": inline(png(pixels)), "caption": caption}
        for text, original, pixels, caption in zip(texts, real, shown, pipeline.captioning.captions(shown), strict=True)
    ]


def score_run(plan: Plan, member: Member, context: StageContext) -> None:
    run = context.components.run
    device = context.components.device
    scores = _ordinary_scores(plan, member, context)
    drift = {}
    context = replace(context, components=Components(run, device))
    pipeline = Pipeline(context.components)
    if plan.judge:
        found = measure(pipeline, open_pipeline(plan.judge, str(device)), context.data, plan.definition.cycles)
        scores = scores | found.scores
        drift = found.drift
    stored = {name: _entry(score) for name, score in scores.items()}
    entry = {"key": _key(plan, member, run), "scores": stored, "drift": drift, "samples": _samples(pipeline, context)}
    write_json(_path(plan, member), entry)
