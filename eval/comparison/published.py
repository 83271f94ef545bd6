"""Figures quoted from papers and official repositories."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files

from mirrorlab.common.errors import unknown


@dataclass(frozen=True)
class Quoted:
    system: str
    data: str
    source: str
    values: dict[str, float]
    caveat: str = ""  # why scores measured here cannot be held against these


def published(name: str) -> list[Quoted]:
    sets = tomllib.loads(files(__package__).joinpath("published.toml").read_text(encoding="utf-8"))
    if name.lower() not in sets:
        raise unknown("set of published rows", name, sets)
    return [
        Quoted(row.pop("system"), group["data"], row.pop("source"), row, group.get("caveat", ""))
        for group in sets[name.lower()]
        for row in group["rows"]
    ]
