"""From what the user asks for to the settings of a new or an existing run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.recipes import DEFAULT_RECIPE, built_in, load_recipe, merged, nested
from mirrorlab.runs.folder import Run
from mirrorlab.settings import RunSettings, check_combination, flattened, parse_settings
from mirrorlab.stages import Stage, stage_graph

LENT = {"size", "text", "trunk", "encoders"}
"""The settings that come with another run's encoders."""


@dataclass(frozen=True)
class Request:
    """None means not given: the stored value of an existing run, or else the default."""

    data: Path | None
    recipe: str | None
    preset: str | None
    minutes: float | None
    steps: int | None
    seed: int | None
    settings: Mapping[str, Any]
    start_from: Path | None
    encoders: Path | None

    def default_folder(self) -> Path:
        name = "scenes" if self.data is None else self.data.resolve().stem
        return Path("runs") / (
            name if self.recipe is None else f"{name}-{Path(self.recipe).name.removesuffix('.toml')}"
        )

    def resolve(self, earlier: Run | None) -> tuple[str, str, RunSettings]:
        """Recipe name, preset and settings. An earlier run's settings stand, even if defaults have since changed."""
        if self.start_from and self.encoders:
            raise InputError("Give --start-from or --encoders, not both.")
        if earlier is None and self.start_from:
            earlier = Run.open(self.start_from)  # how its data was read says nothing about the new data
            earlier.index.settings = earlier.settings.model_copy(update={"data": ReadOptions()})
        if earlier is None:
            recipe, preset = self.recipe or DEFAULT_RECIPE, self.preset or ("laptop" if self.data else "tiny")
        else:
            recipe, preset = self.recipe or earlier.index.recipe, self.preset or earlier.index.preset
        a_file = self.recipe is not None and self.recipe not in built_in()
        if earlier and not a_file and (recipe, preset) == (earlier.index.recipe, earlier.index.preset):
            values = earlier.settings.model_dump()
        else:
            loaded = load_recipe(recipe)
            recipe, values = loaded.name, loaded.values(preset, _kept(earlier, preset) if earlier else None)
            if earlier:  # these were chosen by options, which outrank any recipe
                values |= earlier.settings.model_dump(include={"seed", "gan_seed", "data"})
        if self.encoders and earlier is None:
            values |= Run.open(self.encoders).settings.model_dump(include=LENT)
        settings = parse_settings(merged(values, self._changes()))
        check_combination(settings)
        if self.encoders and "encoders" not in stage_graph(settings):
            raise InputError(
                f"At {preset} size {recipe} reads its trunk alone, and no shared encoders. Drop --encoders."
            )
        return recipe, preset, settings

    def _changes(self) -> dict[str, Any]:
        given = {"minutes": self.minutes, "steps": self.steps, "seed": self.seed}
        changes = nested(self.settings) | {name: value for name, value in given.items() if value is not None}
        if changes.get("minutes") is not None and changes.get("steps") is not None:
            raise InputError("Give --minutes or --steps, not both.")
        return ({"minutes": None, "steps": None} if changes.keys() & {"minutes", "steps"} else {}) | changes


def _kept(earlier: Run, preset: str) -> dict[str, Any]:
    """What belongs to the run, not to its recipe, and so outlasts a change of recipe."""
    names = {"minutes", "steps", "scenes", "tensorboard", "report", "caption", "scst", "unpaired", *LENT}
    return earlier.settings.model_dump(include=names if preset == earlier.index.preset else {"scenes"})


def differences(
    before: Stage, stored: RunSettings, after: Stage, wanted: RunSettings, free: Collection[str] = ()
) -> str:
    """In words, or empty. The settings named in `free` do not count."""
    names = (name for name in before.identity | after.identity if name not in free)
    changed = [name for name in names if before.identity.get(name) != after.identity.get(name)]
    old, new = (flattened(settings.model_dump(mode="json")) for settings in (stored, wanted))
    listing = "; ".join(f"{name} is {old.get(name, 0)}, not {new.get(name, 0)}" for name in changed[:4])
    return listing + (f"; and {len(changed) - 4} more" if len(changed) > 4 else "")
