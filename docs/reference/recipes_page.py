"""The page with an entry for each recipe, from the recipes' files and the tables of the results page."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mirrorlab.runs.families import FAMILIES
from mirrorlab.runs.fidelity import DOES_NOT_LEARN, OWN, SOURCES, by_size
from mirrorlab.runs.recipes import Recipe, load_recipe

RESULTS = Path(__file__).parents[1] / "results.md"
HEAD = """# Recipes

Each entry lists the departures that are particular to its recipe. [Recipes and presets](../guides/recipes.md) \
explains fidelity, and lists the departures that the recipes share. The scores are from short runs on a CPU, and do \
not rank the papers.
"""


def title_of(name: str) -> str:
    """It is its own anchor. An anchor has no plus signs, so `stackgan++` would take that of `stackgan`."""
    return name.replace("++", "-plus-plus")


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def scores() -> dict[str, list[str]]:
    """For each recipe, its rows in the tables whose first column is "Recipe"."""
    found = defaultdict(list)
    for title, section in re.findall(r"^#+ (.*)\n((?:(?!#+ ).*\n)*)", RESULTS.read_text(encoding="utf-8"), re.M):
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        for table in re.findall(r"^\| Recipe \|.*\n(?:\|.*\n)+", section, re.M):
            header, _, *rows = map(cells, table.splitlines())
            for first, *figures in rows:
                if name := re.fullmatch(r"`([^`]+)`", first):
                    named = (f"{column}: {figure}" for column, figure in zip(header[1:], figures, strict=True))
                    found[name[1]].append(f"[{title}](../results.md#{anchor}). {'; '.join(named)}.")
    return found


def fidelity(recipe: Recipe) -> Iterator[str]:
    sizes = by_size(recipe)
    published = sizes["paper"]
    if published.source == OWN:
        yield "The recipe is mirrorlab's own, and reproduces no paper's system."
        return
    yield f"The recipe was written from {SOURCES[published.source]}."
    presets = defaultdict(list)
    for size, one in sizes.items():
        presets[", ".join(one.replaced)].append(f"`{size}`")
    for parts, names in presets.items():
        where = "every size" if len(presets) == 1 else " and ".join(names)
        yield f"At {where} it replaces the paper's {' and '.join(parts.rsplit(', ', 1))}." if parts else ""
    if not published.learns:
        yield f"**In our runs it {DOES_NOT_LEARN}.**"


def entry(recipe: Recipe, rows: list[str]) -> Iterator[str]:
    paper = re.sub(r"arXiv ([\d.]+\d)", r"[arXiv \1](https://arxiv.org/abs/\1)", recipe.paper)
    yield f"\n### {title_of(recipe.name)}\n\n{recipe.about['mechanism']}\n"
    yield f"- **Paper:** {paper}"
    yield f"- **Command:** `mirrorlab run DATA --recipe {recipe.name}`"
    if given := recipe.about.get("input"):
        yield f"- **Input:** {given}"
    yield f"- **Fidelity:** {' '.join(filter(None, fidelity(recipe)))}"
    if departures := recipe.about.get("departures"):
        yield f"- **Departures:** {' '.join(departures)}"
    yield from (f"- **Score:** {row}" for row in rows)


def page() -> str:
    rows = scores()
    lines = [HEAD, "| Family | Recipes |\n|---|---|"]
    for family, names in FAMILIES.items():
        lines.append(f"| {family} | {', '.join(f'[`{name}`](#{title_of(name)})' for name in names)} |")
    for family, names in FAMILIES.items():
        lines.append(f"\n## {family}")
        lines += (line for name in names for line in entry(load_recipe(name), rows[name]))
    return "\n".join(lines) + "\n"
