"""Settings of an experiment that have no effect. Variants that differ only in those would train one model twice."""

from collections.abc import Mapping
from itertools import combinations

from mirrorlab.common.errors import InputError, log
from mirrorlab.runs.recipes import nested
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.train.experiments.definition import Definition
from mirrorlab.train.unread import unread


def check_variants_differ(variants: Mapping[str, RunSettings], begun: bool) -> None:
    """An experiment that has `begun` training only gets a warning, so that it can be finished."""
    for (first, ours), (second, theirs) in combinations(variants.items(), 2):
        if reasons := _only_unread_differences(ours, theirs):
            listing = "; ".join(f"{key}: {reason}" for key, reason in reasons.items())
            message = (
                f"The variants {first!r} and {second!r} differ only in settings without effect ({listing}), "
                "so they train the same model."
            )
            if not begun:
                raise InputError(message)
            log.warning("%s", message)


def repeats(variants: Mapping[str, RunSettings]) -> set[str]:
    """Those that differ from an earlier one only in settings without effect, as cells of a grid may."""
    found = set[str]()
    for (first, ours), (second, theirs) in combinations(variants.items(), 2):
        if found.isdisjoint({first, second}) and _only_unread_differences(ours, theirs):
            log.info("The variant %r is left out, since it would train the same model as %r.", second, first)
            found.add(second)
    return found


def _only_unread_differences(ours: RunSettings, theirs: RunSettings) -> dict[str, str]:
    """The keys in which the two differ, each with the reason; or none, if any of them has an effect."""
    first = flattened(ours.model_dump())
    second = flattened(theirs.model_dump())
    differing = sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))
    for settings, values in ((ours, first), (theirs, second)):
        present = [key for key in differing if key in values]
        if len(unread(settings, present)) < len(present):
            return {}
    return unread(ours, differing) | unread(theirs, differing)


def _as_scored(settings: RunSettings) -> RunSettings:
    """An experiment scores its runs by the report's settings, whether or not they write reports."""
    return settings.model_copy(update={"report": settings.report.model_copy(update={"write": True})})


def warn_of_unread(definition: Definition, variants: Mapping[str, RunSettings], scenes: bool) -> None:
    """A key under [settings] or [grid] is named only if no variant reads it."""
    variants = {name: _as_scored(settings) for name, settings in variants.items()}
    gridded = flattened(nested(definition.grid)).keys()
    shared = flattened(nested(definition.settings)).keys() | gridded
    findings = [unread(settings, shared, scenes) for settings in variants.values()]
    for key, reason in findings[0].items():
        if all(key in found for found in findings):
            log.warning("%s has no effect in any variant: %s.", key, reason)
    for name, settings in variants.items():
        own = flattened(nested(definition.variants[name].settings))
        for key, reason in unread(settings, own.keys() - gridded, scenes).items():
            log.warning("%s has no effect in the variant %r: %s.", key, name, reason)
