"""People's ratings in a run's report. They are set into the finished files, so nothing is scored again."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import json_text, write_text
from mirrorlab.common.outputs import Outputs
from mirrorlab.common.text import read_stored_json
from mirrorlab.evaluation.ratings import ANSWERS
from mirrorlab.evaluation.ratings.scores import PREFIX, RatingScore, rating_scores_in
from mirrorlab.evaluation.report.files import PAGE
from mirrorlab.evaluation.report.templates import fill
from mirrorlab.runs.folder import NUMBERS, Run

SECTION = re.compile(r'<section id="ratings">.*?</section>\n', re.DOTALL)
# The section goes before the first of these.
PLACE = re.compile(r'<h2 id="(?:scores|training)">|<h2>(?:Scores|Training)</h2>|</body>|\Z')


def _in_json(report: Mapping[str, Any], ratings: Mapping[str, RatingScore]) -> dict[str, Any]:
    scores = {name: score for name, score in report["scores"].items() if not name.startswith(PREFIX)}
    for name, rating in ratings.items():
        scores[name] = {**rating.score.to_json(), "answers": rating.answers, "raters": rating.raters}
    return {**report, "scores": scores}


def _in_page(page: str, ratings: Mapping[str, RatingScore]) -> str:
    section = fill("ratings.html", ratings=ratings) + "\n" if ratings else ""
    return PLACE.sub(lambda place: section + place[0], SECTION.sub("", page), count=1)


def _amend(path: Path, text: str) -> None:
    """A file that was edited by hand keeps those edits, and stays the user's."""
    outputs = Outputs()
    if outputs.is_own(path):
        outputs.write(path, text)
    else:
        write_text(path, text)


def shows_ratings(run: Run) -> bool:
    """Or would have to."""
    numbers = run.path / NUMBERS
    written = numbers.is_file() and (run.path / PAGE).is_file()
    return written and ((run.path / ANSWERS).is_file() or f'"{PREFIX}'.encode() in numbers.read_bytes())


def refresh_ratings(run: Run) -> None:
    try:
        if shows_ratings(run):
            add_ratings(run)
    except InputError as error:
        log.warning("The report shows no ratings. %s", error)


def add_ratings(run: Run) -> None:
    """Bring both files up to the run's answers. The caller is the run's sole writer."""
    ratings = rating_scores_in(run.path)
    numbers = run.path / NUMBERS
    page = run.path / PAGE
    report = read_stored_json(numbers)
    text = page.read_text(encoding="utf-8")
    if not isinstance(report, dict) or not isinstance(report.get("scores"), dict):
        raise InputError(f'{numbers} holds no "scores".')
    if (rated := _in_json(report, ratings)) != report:
        _amend(numbers, json_text(rated))
    if (shown := _in_page(text, ratings)) != text:
        _amend(page, shown)
