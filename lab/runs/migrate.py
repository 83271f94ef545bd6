"""All that depends on the age of a stored file. Format 1 is that of the commits 8194043 and 97538c7.

`migrate` is called where a run's index is read. The other functions serve the three cases in which the index alone does
not tell: they need the user's recipe file, a pretrained network, or the files of a report.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import log
from mirrorlab.common.outputs import MARKS
from mirrorlab.runs.recipes import built_in, load_recipe, merged
from mirrorlab.runs.settings import RunSettings, flattened, parse_settings
from mirrorlab.shared_encoders.pretrained import VALUES, Pretrained
from mirrorlab.training.checkpoints import digest

FORMAT = 2


def migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """An index in today's format. A setting that it lacks gets the value under which the run does what it did."""
    if stored["format"] >= FORMAT:
        return stored
    if not all(isinstance(stored.get(table), dict) for table in ("settings", "data")):
        return stored  # damaged, as its reader will say
    settings = merged({"unpaired": {"drop_copies": False}}, stored["settings"])
    data = stored["data"] | {"other_readings": _readings(settings.get("data"))}
    return stored | {"format": FORMAT, "settings": settings, "data": data}


def _readings(options: Any) -> list[dict[str, Any]]:
    """Format 1 took captions as they were written, and took a file that is not UTF-8 for cp1252."""
    if not isinstance(options, dict) or "keep_markup" in options:
        return []
    as_written = {"keep_markup": True, "one_caption": options.get("one_caption") or False}
    return [as_written] if options.get("encoding") else [as_written, as_written | {"encoding": "cp1252"}]


def fits_best(stored: RunSettings, wanted: RunSettings, preset: str, named: Collection[str]) -> bool:
    """For a run without an `origin`: whether no built-in recipe is nearer to it than the one that `wanted` extends."""
    values = flattened(stored.model_dump())

    def distance(settings: RunSettings) -> int:
        other = flattened(settings.model_dump())
        return sum(values.get(name, 0) != other.get(name, 0) for name in {*values, *other} - {*named})

    return distance(wanted) <= min(distance(parse_settings(load_recipe(name).values(preset))) for name in built_in())


def current_hash(stored: str, network: Pretrained, run: str) -> str:
    """The first release hashed the tensors' names too. Once such a hash matches, one of the values replaces it."""
    if stored.startswith(VALUES):
        return stored
    if stored == digest(network.as_loaded):
        return network.sha256
    log.warning(
        "%s cannot confirm that %r has the weights that it was trained on: either they differ, or an upgrade "
        "of transformers or timm has only renamed them, which does no harm.",
        *(run, network.name),
    )
    return stored


def is_unmarked_report(folder: Path) -> bool:
    """Whether a run's or an experiment's report is ours, though the first release or a copy left it without marks."""

    def holds(name: str, text: str) -> bool:
        return (folder / name).is_file() and text.encode() in (folder / name).read_bytes()

    has_marks = (folder / MARKS).exists()
    if holds("report.json", '"kind": "experiment"'):
        return not has_marks
    ours = holds("report.json", '"resumed_at":') and holds("report.html", "· mirrorlab</title>")
    return ours and not (has_marks and holds("report.json", '"truncation":'))
