"""The report as one HTML file that needs nothing else."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from torch import Tensor

from mirrorlab.corpus.files import write_bytes
from mirrorlab.corpus.textfiles import read_json
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.evaluation.exam import Exam, Results, spread
from mirrorlab.model import Pixels
from mirrorlab.report.figures import curves, inline, lit, png, sheet
from mirrorlab.runs.folder import Run
from mirrorlab.training.progress import clock_time

SHOWN, SHOWN_ATTENTION, ON_SHEET = 16, 4, 64
GROUPS = {
    "oracle_": "Faithfulness, by the oracle (%)",
    "cycle_": "Re-description of generated pictures",
    **dict.fromkeys(("fid", "fd_", "is", "kid", "precision", "recall", "r_precision", "vs_"), "Pictures"),
    "": "Captions",
}


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3f}"


def _grouped(scores: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for name, score in scores.items():
        groups.setdefault(next(title for start, title in GROUPS.items() if name.startswith(start)), {})[name] = score
    return groups


def _strip(pixels: Pixels, words: Sequence[str], maps: Tensor) -> dict[str, Any]:
    lights = [(word, inline(png(lit(pixels, light)))) for word, light in zip(words, maps, strict=False)]
    return {"picture": inline(png(pixels)), "words": lights}


def _trips(exam: Exam, results: Results) -> Iterator[dict[str, Any]]:
    for row in spread(range(len(exam.examples)), SHOWN):
        yield {
            "text": exam.prompts[row][1],
            "real": inline(png(exam.pixels(exam.examples[row]))),
            "generated": inline(png(results.generated[row])) if len(results.generated) else None,
            "again": results.redescribed[row] if results.redescribed else None,
            "of_real": results.captions[row] if results.captions else None,
        }


def _drawing_attention(exam: Exam, results: Results) -> Iterator[dict[str, Any]]:
    for row in spread(range(len(exam.examples)), SHOWN_ATTENTION) if len(results.generated) else ():
        (prompt,) = exam.engine.understood([exam.prompts[row][1]], warn=False)
        if attention := exam.engine.paint([prompt], [exam.noise_key(row)]).attention:
            yield _strip(results.generated[row], tokenize(prompt), attention[-1][0])


def _reading_attention(exam: Exam, results: Results) -> Iterator[dict[str, Any]]:
    for example in spread(exam.examples, SHOWN_ATTENTION) if results.captions else ():
        (found,) = exam.engine.describe([exam.pixels(example)])
        side = math.isqrt(found.attention.shape[1])
        words = [exam.engine.vocabulary.words[number] for number in found.ids]
        yield _strip(exam.pixels(example), words, found.attention.view(-1, side, side))


def render(run: Run, report: Mapping[str, Any], exam: Exam, results: Results) -> str:
    if len(results.generated):
        write_bytes(run.path / "samples" / "test.png", png(sheet(spread(results.generated, ON_SHEET))))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": _number, "clock": clock_time}
    logs = {stage.name: run.log_path(stage.name) for stage in run.index.stages}
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        name=run.path.resolve().name,
        report=report,
        groups=_grouped(report["scores"]),
        trips=list(_trips(exam, results)) if results.scores else [],
        drawing=list(_drawing_attention(exam, results)),
        reading=list(_reading_attention(exam, results)),
        curves={stage: curves(read_json(path)) for stage, path in logs.items() if path.is_file()},
        settings=json.dumps(report["settings"], indent=2, ensure_ascii=False),
    )
