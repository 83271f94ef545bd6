"""From what the user asks for to the settings of a new or an existing run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from mirrorlab.common.errors import InputError, log, some
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.runs.checks import check_combination
from mirrorlab.runs.folder import Origin, Run
from mirrorlab.runs.migrate import fits_best
from mirrorlab.runs.recipes import DEFAULT_RECIPE, PRESETS, Recipe, Values, built_in, load_recipe, merged, nested
from mirrorlab.runs.settings import PRE_STAGES, RunSettings, check_limits, flattened, needs_encoders, parse_settings
from mirrorlab.t2i.base.generator import GENERATORS
from mirrorlab.train.budgets import SECTIONS, with_budget
from mirrorlab.train.memory import total_memory
from mirrorlab.train.stages.graph import Stage, stage_graph
from mirrorlab.training import hardware

LENT = {"size", "text", "trunk", "encoders"}
"""The settings that come with another run's encoders."""
ON_CPU, ON_GPU = "laptop", "studio"
"""The presets for the user's data, where none is named."""
LEAST_GPU_MEMORY = 3.5e9  # in bytes; a card that is sold as 4 GB has more
SIZING = {"task", "size", "t2i.generator.widths"}
"""Whoever sets one of these has chosen a size."""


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
    stage: str | None = None  # to train only this, and what it needs
    overwrite: bool = False
    device: torch.device | None = None  # where it may decide the preset

    def default_folder(self) -> Path:
        name = "scenes" if self.data is None else self.data.resolve().stem
        return Path("runs") / (
            name if self.recipe is None else f"{name}-{Path(self.recipe).name.removesuffix('.toml')}"
        )

    @cached_property
    def options(self) -> Values:
        """The settings that the command itself gives."""
        flags = {"minutes": self.minutes, "steps": self.steps, "seed": self.seed}
        given = {name: value for name, value in flags.items() if value is not None}
        for name in given.keys() & self.settings.keys():
            if (other := self.settings[name]) != given[name]:
                log.warning("%s is set twice; %r is used, and %r is not.", name, given[name], other)
        options = nested(self.settings) | given
        if options.get("minutes") is not None and options.get("steps") is not None:
            raise InputError("Give --minutes or --steps, not both.")
        return options

    @property
    def _is_file(self) -> bool:
        return self.recipe is not None and self.recipe not in built_in()

    @cached_property
    def _loaded(self) -> Recipe | None:
        return None if self.recipe is None else load_recipe(self.recipe)

    @cached_property
    def _parent(self) -> Run | None:
        """The run that is fine-tuned, without the settings that say nothing about another run."""
        if self.start_from is None:
            return None
        parent = Run.open(self.start_from)
        report = parent.settings.report.model_copy(update={"write": True})
        own = {"data": ReadOptions(), "gan_seed": None, "wandb": None, "report": report}
        anew = {f"{section}.frozen": False for section in SECTIONS} | {"unpaired.drop_copies": True} | _floors(parent)
        parent.index.settings = parse_settings(
            merged(parent.settings.model_copy(update=own).model_dump(), nested(anew))
        )
        return parent

    def _preset(self, earlier: Run | None) -> str:
        if self.preset:
            return self.preset
        if earlier:
            return earlier.index.preset
        return ON_GPU if self._sized_for_gpu else ON_CPU if self.data else "tiny"

    @cached_property
    def _sized_for_gpu(self) -> bool:
        """Whether a new run draws larger images than on a CPU: nothing else decides its size, and its GPU has room."""
        if self.preset or self.start_from or self.encoders or self.data is None:
            return False
        if self.device is None or self.device.type == "cpu" or total_memory(self.device) < LEAST_GPU_MEMORY:
            return False
        recipe = self._loaded or load_recipe(DEFAULT_RECIPE)
        named = flattened(merged(recipe.own_values(ON_CPU, photographs=True), self.options))
        return recipe.task == "t2i" and SIZING.isdisjoint(named)

    def say_size(self, settings: RunSettings) -> None:
        """Of a new run, where its device has decided that."""
        if self.device and self._sized_for_gpu:
            log.info(
                "On %s this run takes the preset %s, and generates %d px. --preset %s gives the size for a CPU.",
                *(hardware.describe(self.device), ON_GPU, settings.size, ON_CPU),
            )

    def _takes_only_captioner(self, source: Run) -> bool:
        """Whether a generator's recipe starts from a captioner that stood alone, and so keeps its other settings."""
        alone = source is self._parent and source.settings.task == "caption" and not needs_encoders(source.settings)
        return alone and self._loaded is not None and self._loaded.task == "t2i"

    def _photographs(self, source: Run | None) -> bool:
        """Whether the recipe's tables for photographs hold. A run passes its answer on, so that its weights fit."""
        if source is None or self._takes_only_captioner(source):
            return self.data is not None
        return source.index.origin is not None and source.index.origin.photographs

    def own_values(self, earlier: Run | None) -> Values:
        """The settings that the user's recipe files give."""
        source = earlier or self._parent
        return self._loaded.own_values(self._preset(source), self._photographs(source)) if self._loaded else {}

    def origin(self, earlier: Run | None, with_options: bool = False) -> Origin | None:
        """To store with the run. `with_options` where those come from a file too, as an experiment's do."""
        source = earlier or self._parent
        if source and self.recipe is None:
            return source.index.origin
        named = flattened(self.own_values(earlier)) | (flattened(self.options) if with_options else {})
        return Origin(
            preset=self._preset(source),
            built_in=self._loaded.built_in if self._loaded else DEFAULT_RECIPE,
            named=to_jsonable_python(named, inf_nan_mode="strings", fallback=str),
            photographs=self._photographs(source),
        )

    def resolve(self, earlier: Run | None) -> tuple[str, str, RunSettings]:
        """Recipe name, preset and settings. An earlier run's settings stand, even if defaults have since changed."""
        if self.start_from and self.encoders:
            raise InputError("Give --start-from or --encoders, not both.")
        source = earlier or self._parent
        preset = self._preset(source)
        recipe, values = self._before_options(earlier, preset)
        lent: Values = {}
        if earlier is None and self.encoders:
            lent = Run.open(self.encoders).settings.model_dump(include=LENT)
        elif earlier and earlier.index.encoders_from:
            lent = earlier.settings.model_dump(include=LENT)
        file = self.own_values(earlier) if self._is_file else None
        values = with_budget(values, self.options, earlier.settings if earlier else None, file)
        settings = parse_settings(merged(values | lent, self.options))
        if (
            not (self.recipe or source)
            and GENERATORS[settings.t2i.generator.kind] is not GENERATORS[values["t2i"]["generator"]["kind"]]
        ):
            raise InputError(
                f"The losses of {DEFAULT_RECIPE}, the default recipe, suit only its own generator. To change "
                "t2i.generator.kind, name a recipe such as mirrorgan-fast: with --recipe, or in an experiment's file."
            )
        check_limits(settings, source.settings if source else None)
        check_combination(settings)
        if not (self.encoders or (earlier and earlier.index.encoders_from)):
            _check_frozen(settings, bool(self.start_from or (earlier and earlier.index.started_from)))
        if self.encoders and earlier is None and "encoders" not in stage_graph(settings):
            raise InputError(
                f"At {preset} size {recipe} reads its backbone alone, and no shared encoders. Drop --encoders."
            )
        return recipe, preset, settings

    def _before_options(self, earlier: Run | None, preset: str) -> tuple[str, Values]:
        """The recipe's name, and a value for every setting."""
        source = earlier or self._parent
        name = self.recipe or (source.index.recipe if source else DEFAULT_RECIPE)
        if source and not self._is_file and (name, preset) == (source.index.recipe, source.index.preset):
            return name, source.settings.model_dump()
        recipe = self._loaded or load_recipe(name)
        origin = self.origin(earlier)
        photographs = self._photographs(source)
        fresh = _settings_of(recipe, preset, photographs)
        own = recipe.own_values(preset, photographs)
        if source is None:
            if self._sized_for_gpu:  # the device changes the size, and not how long the user waits
                fresh = fresh.model_copy(update={"minutes": _settings_of(recipe, ON_CPU, photographs).minutes})
            return recipe.name, with_budget(fresh.model_dump(), own, None)
        if self._takes_only_captioner(source):
            return recipe.name, with_budget(merged(merged(fresh.model_dump(), _captioner_of(source)), own), own, None)
        same_file = self._is_file and (earlier or recipe.name == source.index.recipe)
        if same_file and origin and _same_base(source, fresh, origin):
            settings = with_stored_defaults(source, fresh, origin, flattened(self.options))
        else:
            settings = _settings_of(recipe, preset, photographs, _kept(source, preset))
        values = with_budget(settings.model_dump(), own, source.settings if earlier else None)
        return recipe.name, merged(values, nested(_outlasting(source, flattened(own), earlier is not None)))


def _captioner_of(parent: Run) -> Values:
    """Its shape and how it learns. How long it learns, and its pull toward the sentence vector, are the recipe's."""
    lengths = dict.fromkeys(("steps", "epochs", "min_steps", "share", "patience", "validation_pictures"), True)
    return {"caption": parent.settings.caption.model_dump(exclude={**lengths, "losses": {"sentence"}})}


def _floors(parent: Run) -> Values:
    """The recipe's `min_steps` for the stages that have none, unless they were given epochs of their own."""
    index = parent.index
    if index.preset not in PRESETS:
        return {}
    name = (index.origin and index.origin.built_in) or index.recipe
    recipe = load_recipe(name if name in built_in() else DEFAULT_RECIPE)
    today = _settings_of(recipe, index.preset, index.origin is not None and index.origin.photographs)
    stored, fresh = (flattened(one.model_dump()) for one in (parent.settings, today))
    floors = {f"{section}.min_steps": f"{section}.epochs" for section in SECTIONS}
    return {key: fresh[key] for key, epochs in floors.items() if not stored[key] and stored[epochs] == fresh[epochs]}


def _check_frozen(settings: RunSettings, fine_tuned: bool) -> None:
    """A frozen network must go on getting the features that it learned on."""
    for stage in (stage for stage in stage_graph(settings).values() if stage.settings.frozen):
        if not fine_tuned:
            raise InputError(f"The {stage.name} stage is frozen, so it needs another run's weights. Add --start-from.")
        for needed in stage.needs:
            if needed.takes_steps and needed.name in ("encoders", *PRE_STAGES):
                raise InputError(
                    f"The {stage.name} stage is frozen, and reads what the {needed.name} stage would change. "
                    f"Freeze that too, with --set {needed.section}.frozen=true."
                )


def _settings_of(recipe: Recipe, preset: str, photographs: bool, kept: Values | None = None) -> RunSettings:
    """A table that the user's files give in part keeps the rest; but a recipe from scratch lists all GAN losses."""
    defaults = parse_settings(recipe.built_in_values(preset, kept, photographs)).model_dump()
    own = recipe.own_values(preset, photographs)
    if recipe.built_in is None:
        for network in ("generator", "discriminator"):
            if any(name.startswith(f"t2i.{network}.losses.") for name in flattened(own)):
                defaults["t2i"][network]["losses"] = {}
    return parse_settings(merged(defaults, own))


def _outlasting(source: Run, own: Values, continued: bool) -> Values:
    """The stored settings that no built-in recipe replaces. The user's files do, if they are new to the run."""
    stored = flattened(source.settings.model_dump(include={"seed", "gan_seed", "data", "winograd"}))
    if not continued:
        return {name: value for name, value in stored.items() if name not in own}
    stored["text.max_words"] = source.settings.text.max_words
    before = source.index.origin.named if source.index.origin else own
    edited = {name for name in stored if before.get(name) != own.get(name)} | (own.keys() & {"text.max_words"})
    return {name: value for name, value in stored.items() if name not in edited}


def with_stored_defaults(run: Run, wanted: RunSettings, origin: Origin, options: Collection[str] = ()) -> RunSettings:
    """`wanted`, which was resolved anew, with the `run`'s values wherever the user has chosen none, then or now.

    So a default that has changed since, or that came from the data, stands as stored. With another preset or another
    built-in recipe nothing does. `options` names the settings that the caller is about to replace.
    """
    if not _same_base(run, wanted, origin):
        return wanted
    chosen = origin.named.keys() | (run.index.origin.named.keys() if run.index.origin else set())
    stored = flattened(run.settings.model_dump())
    fresh = flattened(wanted.model_dump())
    values = {name: value for name, value in stored.items() if name not in chosen}
    values |= {name: value for name, value in fresh.items() if name in chosen}
    if run.index.origin is None:  # then a line that was taken out of a file looks like a default that has changed
        written = flattened(run.settings.model_dump(exclude_unset=True)).keys() - {*options, "steps", "minutes"}
        if stand := [f"{name}={values[name]}" for name in sorted(written - chosen) if stored[name] != fresh.get(name)]:
            log.info("%s keeps stored settings where its recipe now gives others: %s.", run.path, some(stand, 8))
    return parse_settings(nested(values))


def _same_base(run: Run, wanted: RunSettings, origin: Origin) -> bool:
    """Whether the run has this preset and built-in recipe. If it has no record of that, none may fit it better."""
    if run.index.preset != origin.preset:
        return False
    if run.index.origin:
        return run.index.origin.built_in == origin.built_in
    return fits_best(run.settings, wanted, origin.preset, origin.named)


def _kept(earlier: Run, preset: str) -> dict[str, Any]:
    """What belongs to the run, not to its recipe, and so outlasts a change of recipe."""
    names = {
        "minutes",
        "steps",
        "scenes",
        "tensorboard",
        "wandb",
        "snapshots",
        "report",
        "caption",
        "scst",
        "discriminative",
        "unpaired",
        *LENT,
    }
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
