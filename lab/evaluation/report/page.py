"""The report as one HTML file that needs nothing else."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mirrorlab.caption.captioner import Caption
from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.eval.comparison.saved import has_width
from mirrorlab.eval.headings import heading
from mirrorlab.eval.images.inputs.scoring_inputs import spread
from mirrorlab.eval.metric import describe, grouped
from mirrorlab.eval.score import real_label
from mirrorlab.evaluation.report import overlays
from mirrorlab.evaluation.report.grids import first_row
from mirrorlab.evaluation.report.progress import sheets, stages_with_charts
from mirrorlab.evaluation.report.summary import cards, verdict
from mirrorlab.evaluation.report.templates import fill
from mirrorlab.evaluation.samples import Samples
from mirrorlab.inference.figures import inline, png, sheet, thumbnail, word_maps, word_strip
from mirrorlab.runs.folder import Run

SHOWN = 16
SHOWN_ATTENTION = 4
SHOWN_PAIRS = 8
SHOWN_STEPS = 12
ON_SHEET = 64


def _trips(samples: Samples, described: Sequence[Caption]) -> Iterator[dict[str, Any]]:
    settings = samples.pipeline.settings
    conditioning = samples.pipeline.generation.conditioning
    rows = range(len(samples.examples))
    for row in rows[:SHOWN] if conditioning.in_sequences else spread(rows, SHOWN):
        example = samples.examples[row]
        spots = described[row].spots if described else ()
        after = None if example.extras.after is None else square(example.extras.after.open(), settings.size)
        given = conditioning.for_report(samples.extra_inputs[row].extras) if samples.extra_inputs else None
        yield {
            "given": overlays.shown(given) if given else None,
            "found": overlays.found(spots) if spots else None,
            "after": None if after is None else inline(png(after)),
            "style": samples.pipeline.captioning.conditioning.style_for(example, samples.row_of(example)),
            "text": samples.prompts[row][1],
            "real": inline(png(samples.pixels(example))),
            "generated": inline(png(samples.generated[row])) if len(samples.generated) else None,
            "again": samples.redescribed[row] if samples.redescribed else None,
            "of_real": described[row].text if described else None,
        }


def _generator_attention(samples: Samples) -> Iterator[dict[str, Any]]:
    if len(samples.generated):
        for row in spread(range(len(samples.examples)), SHOWN_ATTENTION):
            (prompt,) = samples.pipeline.prompts.clean([samples.prompts[row][1]], warn=False)
            keys, inputs = [samples.noise_key(row)], samples.extra_inputs[row : row + 1]
            if attention := samples.pipeline.generation.generate([prompt], keys, extra_inputs=inputs).attention:
                yield word_strip(samples.generated[row], tokenize(prompt), attention[-1][0])


def _captioner_attention(samples: Samples, described: Sequence[Caption]) -> Iterator[dict[str, Any]]:
    for row in spread(range(len(described)), SHOWN_ATTENTION):
        if (maps := word_maps(described[row])) is not None:
            yield word_strip(samples.captioned_pixels(samples.examples[row]), described[row].words, maps)


def _history(run: Run) -> Iterator[dict[str, Any]]:
    """For some of the validation captions, the image at some of the steps."""
    paths = sheets(run, "t2i")
    rows = {step: first_row(paths[step]) for step in spread([*paths], SHOWN_STEPS)}
    for column in spread(range(min(map(len, rows.values()), default=0)), SHOWN_ATTENTION):
        images = {step: inline(png(thumbnail(row[column][1]))) for step, row in rows.items()}
        yield {"text": rows[max(rows)][column][0], "images": images}


def sample_sheet(samples: Samples) -> bytes:
    return png(sheet(spread(samples.generated, ON_SHEET)))


def render(run: Run, report: Mapping[str, Any], samples: Samples | None, captioned: bool) -> str:
    described = samples.described if samples and captioned else ()
    near_pairs = samples.near_pairs[:SHOWN_PAIRS] if samples else ()
    return fill(
        "page.html",
        name=run.path.resolve().name,
        report=report,
        groups=grouped(report["scores"]),
        cards=list(cards(report["scores"], report["missing"])),
        verdict=verdict(report["scores"]),
        real_label=real_label,
        has_width=has_width,
        describe=describe,
        heading=heading,
        trips=list(_trips(samples, described)) if samples and (len(samples.generated) or described) else [],
        near_pairs=[(inline(png(one.image)), inline(png(one.training))) for one in near_pairs],
        drawing=list(_generator_attention(samples)) if samples else [],
        reading=list(_captioner_attention(samples, described)) if samples else [],
        history=list(_history(run)),
        stages=stages_with_charts(run),
        settings=json.dumps(report["settings"], indent=2, ensure_ascii=False),
    )
