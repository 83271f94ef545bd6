"""Warns of whatever a training command names, and that does nothing."""

from collections.abc import Iterator

from mirrorlab.common.errors import log
from mirrorlab.runs.folder import Run
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.train.request import LENT, Request
from mirrorlab.train.stages.graph import stages_for
from mirrorlab.train.unread import unread
from mirrorlab.training.settings import FREE_FIELDS


def warn_of_no_effect(request: Request, settings: RunSettings, earlier: Run | None) -> None:
    """One line for each reason. `earlier` is the run that is continued, still with its stored settings."""
    named = [*flattened(request.own_values(earlier)) | flattened(request.options)]
    scenes = request.data is None and (earlier is None or earlier.index.data.path is None)
    reasons = unread(settings, named, scenes, request.stage) | dict(_outranked(request, settings, earlier))
    if earlier:
        reasons = dict(_too_late(request, settings, earlier)) | reasons
    for reason in dict.fromkeys(reasons.values()):
        keys = [key for key in reasons if reasons[key] == reason]
        log.warning("%s %s no effect: %s.", ", ".join(keys), "has" if len(keys) == 1 else "have", reason)


def _outranked(request: Request, settings: RunSettings, earlier: Run | None) -> Iterator[tuple[str, str]]:
    """Lines of the user's recipe that an option of another name has replaced."""
    used = flattened(settings.model_dump(mode="json"))
    options = flattened(request.options)
    lent = earlier.index.encoders_from if earlier else request.encoders
    for key, value in flattened(request.own_values(earlier)).items():
        if key in options or used.get(key) == value:
            continue
        if lent and key.partition(".")[0] in LENT:
            yield key, "--encoders brings its own"
        elif key.rpartition(".")[2] in ("steps", "minutes"):
            yield key, "the command's budget outranks the recipe's"


def _too_late(request: Request, settings: RunSettings, earlier: Run) -> Iterator[tuple[str, str]]:
    for option, given in (("--start-from", request.start_from), ("--encoders", request.encoders)):
        if given:
            yield option, f"{earlier.path} is continued with its own weights; a new --out starts anew"
    before = flattened(earlier.settings.model_dump())
    after = flattened(settings.model_dump())
    named = flattened(request.own_values(earlier)) | flattened(request.options)
    for stage in stages_for(settings, None if request.stage is None else [request.stage])[:-1]:
        if (record := earlier.stage(stage.name)) and record.done and stage.takes_steps:
            for key in sorted(f"{stage.section}.{name}" for name in FREE_FIELDS):
                if key in named and before[key] != after[key]:
                    yield key, f"the {stage.name} stage is finished"
