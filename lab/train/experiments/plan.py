"""From an experiment's file to its runs, each with all its settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.runs import redescriber
from mirrorlab.runs.folder import INDEX, REDESCRIBER, Origin
from mirrorlab.runs.locate import find_run
from mirrorlab.runs.recipes import built_in, merged, nested
from mirrorlab.runs.settings import PRE_STAGES, RunSettings, flattened
from mirrorlab.shared_encoders.image import SMALL
from mirrorlab.train.create import NewRun
from mirrorlab.train.experiments.definition import STAGES, Definition, Helper, Variant, read_definition
from mirrorlab.train.experiments.unread import check_variants_differ, repeats, warn_of_unread
from mirrorlab.train.request import Request
from mirrorlab.train.stages.graph import Stage, stages_for

HELPER_SEEDS = {"judge": -1, "redescriber": -2}  # no variant's seed is negative
COMMON = {"task", "size", "scenes", "data", "report"}
"""Scores are comparable only where these are equal."""
AS_LONG_AS = {"discriminative": "caption", "prior": "t2i"}  # stages whose steps need not be given
SET_HERE = {"steps": "steps", "minutes": "steps", "seed": "seeds", "gan_seed": "seeds", "redescriber": "[redescriber]"}
FILES = ("text.vectors", "unpaired.pictures", "unpaired.captions", "caption.labelled", "caption.sentences")
RUNS = ("starter", "sampling.captioner")  # each is a path, or the name of a shipped model


@dataclass(frozen=True, kw_only=True)
class Member(NewRun):
    """One run of an experiment."""

    name: str  # of its variant, or its role
    seed: int | None  # None for a helper
    path: Path
    origin: Origin = field(kw_only=False)

    @property
    def label(self) -> str:
        return f"the {self.name}" if self.seed is None else f"{self.name!r}, seed {self.seed}"

    @property
    def stages(self) -> list[Stage]:
        return stages_for(self.settings, None)


@dataclass(frozen=True)
class Plan:
    name: str
    definition: Definition
    out: Path
    data: Path | None
    members: Sequence[Member]  # seed by seed, so that an unfinished experiment has whole pairs
    helpers: Sequence[Member]
    judge: Path | None
    redescriber: Path | None


def folder_name(variant: str, seed: int) -> str:
    """Safe on every file system, and different for names that differ only in case or punctuation."""
    plain = re.sub(r"[^a-z0-9]+", "-", variant.lower())[:40].strip("-")
    return f"{plain if plain == variant else f'{plain}-{key_of(variant)[:6]}'.lstrip('-')}-seed-{seed}"


@contextmanager
def blaming(who: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {who}: {error}") from None


@dataclass(frozen=True)
class _Resolver:
    definition: Definition
    beside: Path  # the file's folder, where its relative paths start
    out: Path
    data: Path | None
    reading: Mapping[str, Any]

    def _given(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        flat = flattened(nested(flattened(settings)))
        for name in flat:
            if key := SET_HERE.get(name.split(".")[-1]):
                raise InputError(f"The setting {name} is the experiment's to give, through its `{key}`.")
        files = {name: str((self.beside / flat[name]).resolve()) for name in FILES if isinstance(flat.get(name), str)}
        for name in RUNS:
            if isinstance(flat.get(name), str) and (self.beside / flat[name]).exists():
                files[name] = str((self.beside / flat[name]).resolve())
        return nested(flat | files)

    def _resolve(
        self,
        recipe: str | None,
        changes: Mapping[str, Any],
        steps: Mapping[str, int],
        start_from: Path | None = None,
        encoders: Path | None = None,
    ) -> Any:
        """Recipe name, preset, settings and origin."""
        recipe = recipe or self.definition.recipe
        lent = ["encoders"] if encoders else []
        steps = {name: steps[like] for name, like in AS_LONG_AS.items() if like in steps} | dict(steps)
        if recipe is not None and recipe not in built_in() and recipe.endswith(".toml"):
            recipe = str(self.beside / recipe)
        lengths = nested(
            {f"{'t2i.' if name in PRE_STAGES else ''}{name}.steps": n for name, n in steps.items() if name not in lent}
        )
        values = merged(changes, lengths)
        longest = max(steps.values(), default=1)
        if self.reading:
            values = merged(values, {"data": self.reading})
        request = Request(self.data, recipe, self.definition.preset, None, longest, None, values, start_from, encoders)
        found = (*request.resolve(None), request.origin(None, with_options=True))
        for stage in stages_for(found[2], None):
            if stage.takes_steps and stage.name not in (*steps, *lent):
                raise InputError(f"`steps` must also give those of the {stage.name} stage.")
        return found

    def member(self, name: str, variant: Variant, seed: int) -> Member:
        definition = self.definition
        with blaming(f"the variant {name!r}"):
            changes = merged(self._given(definition.settings), self._given(variant.settings))
            changes |= {"seed": seed} if definition.seeds_vary == "all" else {"seed": 0, "gan_seed": seed}
            named = variant if variant.start_from or variant.encoders else definition
            parents = [find_run(place, self.beside) if place else None for place in (named.start_from, named.encoders)]
            found = self._resolve(variant.recipe, changes, definition.steps, *parents)
            if definition.redescriber and found[2].redescribes:
                changes |= {"redescriber": REDESCRIBER}
                found = self._resolve(variant.recipe, changes, definition.steps, *parents)
        return Member(*found, *parents, name=name, seed=seed, path=self.out / "runs" / folder_name(name, seed))

    def helper(self, role: str, helper: Helper, like: RunSettings) -> Member:
        """Without a recipe of its own it is the base's captioner, on all pairs; a judge gets its own backbone."""
        base = {} if helper.recipe else self._given(self.definition.settings)
        base = {name: value for name, value in base.items() if name not in ("unpaired", "mutual", "sampling")}
        if role == "judge":  # it should know how people write, and is told nothing of the way back
            base |= {"discriminative": {"enabled": False}}
        if role == "judge" and not helper.recipe and like.trunk.name != SMALL:
            base = merged(base, {"trunk": {"name": SMALL, "regions": [-1], "size": None}})
        fixed = {"task": "caption", "seed": HELPER_SEEDS[role], "report": {"write": False}}
        fixed |= like.model_dump(include={"size", "scenes", "data"})
        fixed |= RunSettings().model_dump(include={"unpaired", "mutual"})
        steps = dict.fromkeys(("encoders", "caption", "scst"), helper.steps) if helper.steps else self.definition.steps
        with blaming(f"[{role}]"):
            found = self._resolve(helper.recipe, merged(base, self._given(helper.settings)) | fixed, steps)
            redescriber.refuse_as_reader(found[2], "This captioner")
        return Member(*found, name=role, seed=None, path=self.out / role)


def _check_alike(definition: Definition, members: Sequence[Member]) -> None:
    first = flattened(members[0].settings.model_dump(include=COMMON))
    for member in members:
        for name, value in flattened(member.settings.model_dump(include=COMMON)).items():
            if value != first[name]:
                raise InputError(
                    f"The variants {members[0].name!r} and {member.name!r} differ in {name} ({first[name]} and "
                    f"{value}), so their scores could not be compared. Give it once, under [settings]."
                )
    if definition.seeds_vary == "gan" and members[0].settings.task == "caption":
        raise InputError('Captioning recipes have no GAN, so with seeds_vary = "gan" all seeds would be the same.')
    if definition.redescriber and not any(member.settings.redescribes for member in members):
        raise InputError("No variant re-describes, so none would use the [redescriber].")
    hides = any(member.settings.unpaired.kept < 1 for member in members)
    if hides and definition.redescriber and not definition.redescriber.run:
        raise InputError("The [redescriber] would be trained on the very pairs that unpaired.kept hides.")


def _warn_of_unused(definition: Definition, task: str, judge: Path | None) -> None:
    cycles = definition.cycles
    if task == "t2i" and cycles.measures:
        for name, measure in cycles.unused().items():
            log.warning("cycles.%s has no effect, since %s is not among cycles.measures.", name, measure)
        return
    unused = [f"cycles.{name}" for name in sorted(cycles.model_fields_set) if getattr(cycles, name)]
    if judge:
        unused.append("--judge")
    if definition.judge.model_fields_set:
        unused.append("[judge]")
    reason = "cycles.measures is empty" if task == "t2i" else "the variants generate no images"
    for name in unused:
        log.warning("%s has no effect, since %s.", name, reason)


def make_plan(
    file: Path, out: Path, data: Path | None = None, judge: Path | None = None, reading: Mapping[str, Any] | None = None
) -> Plan:
    """`data`, `judge` and the data options in `reading` outrank the file. Nothing but it and its recipes is read."""
    definition = read_definition(file)
    beside = file.resolve().parent
    data = data or (None if definition.data is None else beside / definition.data)
    resolver = _Resolver(definition, beside, out, data, dict(reading or {}))
    members = [
        resolver.member(name, one, seed) for seed in definition.seeds for name, one in definition.variants.items()
    ]
    _check_alike(definition, members)
    variants = {member.name: member.settings for member in members if member.seed == definition.seeds[0]}
    begun = any((member.path / INDEX).is_file() for member in members)
    parents = {member.name: (member.start_from, member.encoders) for member in members}
    for same in dict.fromkeys(parents.values()):
        names = sorted((name for name in variants if parents[name] == same), key=definition.baseline_name.__ne__)
        alike = {name: variants[name] for name in names}
        if not definition.grid:
            check_variants_differ(alike, begun)
            continue
        for name in repeats(alike):
            del variants[name]
    members = [member for member in members if member.name in variants]
    definition = definition.model_copy(update={"variants": {name: definition.variants[name] for name in variants}})
    warn_of_unread(definition, variants, scenes=data is None)
    like = members[0].settings
    helpers = list[Member]()

    def place(role: str, helper: Helper) -> Path:
        if helper.run:
            return find_run(helper.run, beside)
        helpers.append(resolver.helper(role, helper, like))
        return helpers[-1].path

    judged = like.task == "t2i" and bool(definition.cycles.measures)
    _warn_of_unused(definition, like.task, judge)
    judge = (find_run(judge) if judge else place("judge", definition.judge)) if judged else None
    source_run = place("redescriber", definition.redescriber) if definition.redescriber else None
    trained = {stage.name for member in (*members, *helpers) for stage in member.stages}
    if definition.steps.keys() != set(STAGES) and (idle := sorted(definition.steps.keys() - trained)):
        log.warning("steps.%s has no effect: no run of the experiment has that stage.", ", steps.".join(idle))
    return Plan(file.stem, definition, out, data, members, helpers, judge, source_run)
