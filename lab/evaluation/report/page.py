"""The report as one HTML file that needs nothing else."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.eval.headings import heading
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.eval.metric import describe, grouped
from mirrorlab.eval.score import real_label
from mirrorlab.evaluation.evaluator import EvaluationResults, Evaluator
from mirrorlab.evaluation.report import overlays
from mirrorlab.evaluation.report.grids import first_row
from mirrorlab.evaluation.report.progress import sheets, stages_with_charts
from mirrorlab.evaluation.report.summary import cards, verdict
from mirrorlab.evaluation.report.templates import fill
from mirrorlab.inference.figures import inline, png, sheet, thumbnail, word_maps, word_strip
from mirrorlab.runs.folder import Run

SHOWN = 16
SHOWN_ATTENTION = 4
SHOWN_PAIRS = 8
SHOWN_STEPS = 12
ON_SHEET = 64


def _trips(evaluator: Evaluator, results: EvaluationResults) -> Iterator[dict[str, Any]]:
    settings = evaluator.pipeline.settings
    conditioning = evaluator.pipeline.generator_conditioning
    rows = range(len(evaluator.examples))
    for row in rows[:SHOWN] if conditioning.in_sequences else spread(rows, SHOWN):
        example = evaluator.examples[row]
        spots = results.described[row].spots if results.described else ()
        after = None if example.extras.after is None else square(example.extras.after.open(), settings.size)
        yield {
            "given": overlays.shown(conditioning.for_report(evaluator.extra_inputs[row].extras))
            if evaluator.extra_inputs
            else None,
            "found": overlays.found(spots) if spots else None,
            "after": None if after is None else inline(png(after)),
            "style": evaluator.pipeline.captioner_conditioning.style_for(example, evaluator.row_of(example)),
            "text": evaluator.prompts[row][1],
            "real": inline(png(evaluator.pixels(evaluator.examples[row]))),
            "generated": inline(png(results.generated[row])) if len(results.generated) else None,
            "again": results.redescribed[row] if results.redescribed else None,
            "of_real": results.captions[row] if results.captions else None,
        }


def _generator_attention(evaluator: Evaluator, results: EvaluationResults) -> Iterator[dict[str, Any]]:
    for row in spread(range(len(evaluator.examples)), SHOWN_ATTENTION) if len(results.generated) else ():
        (prompt,) = evaluator.pipeline.clean_prompts([evaluator.prompts[row][1]], warn=False)
        if attention := evaluator.pipeline.generate(
            [prompt], [evaluator.noise_key(row)], extra_inputs=evaluator.extra_inputs[row : row + 1]
        ).attention:
            yield word_strip(results.generated[row], tokenize(prompt), attention[-1][0])


def _captioner_attention(evaluator: Evaluator, results: EvaluationResults) -> Iterator[dict[str, Any]]:
    for row in spread(range(len(results.described)), SHOWN_ATTENTION):
        if (maps := word_maps(results.described[row])) is not None:
            yield word_strip(evaluator.captioned_pixels(evaluator.examples[row]), results.described[row].words, maps)


def _history(run: Run) -> Iterator[dict[str, Any]]:
    """For some of the validation captions, the image at some of the steps."""
    paths = sheets(run, "t2i")
    rows = {step: first_row(paths[step]) for step in spread([*paths], SHOWN_STEPS)}
    for column in spread(range(min(map(len, rows.values()), default=0)), SHOWN_ATTENTION):
        images = {step: inline(png(thumbnail(row[column][1]))) for step, row in rows.items()}
        yield {"text": rows[max(rows)][column][0], "images": images}


def sample_sheet(results: EvaluationResults) -> bytes:
    return png(sheet(spread(results.generated, ON_SHEET)))


def render(run: Run, report: Mapping[str, Any], evaluator: Evaluator | None, results: EvaluationResults) -> str:
    return fill(
        "page.html",
        name=run.path.resolve().name,
        report=report,
        groups=grouped(report["scores"]),
        cards=list(cards(report["scores"], report["missing"])),
        verdict=verdict(report["scores"]),
        real_label=real_label,
        describe=describe,
        heading=heading,
        trips=list(_trips(evaluator, results)) if evaluator and (len(results.generated) or results.captions) else [],
        near_pairs=[(inline(png(one.image)), inline(png(one.training))) for one in results.near_pairs[:SHOWN_PAIRS]],
        drawing=list(_generator_attention(evaluator, results)) if evaluator else [],
        reading=list(_captioner_attention(evaluator, results)) if evaluator else [],
        history=list(_history(run)),
        stages=stages_with_charts(run),
        settings=json.dumps(report["settings"], indent=2, ensure_ascii=False),
    )
