"""What an export holds. It is built from a list of what a model needs, so whatever a run gains later stays out."""

import os
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any, TypeVar, get_args

from pydantic import BaseModel
from torch import nn

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.runs import snapshots
from mirrorlab.runs.components import BUILDERS, Components
from mirrorlab.runs.exported import LOCAL, Contents, with_places
from mirrorlab.runs.folder import FAMILIAR, INDEX, REDESCRIBER, TRAINED_ON, VECTORS, Index, Origin, Run
from mirrorlab.runs.locate import BUILT_IN, EVERYDAY
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.shared_encoders.hub import is_hub_name
from mirrorlab.training.checkpoints import load_tensors

Section = TypeVar("Section", bound=BaseModel)

KEPT_TEXT = frozenset(
    {
        *("text.encoder", "caption.model", "t2i.generator.kind", "t2i.generator.refiner", "t2i.discriminator.kind"),
        *("data.picture_column", "data.caption_column", "data.split_column", "data.label_column", "data.style_column"),
        *("data.sheet", "data.encoding"),
    }
)
"""The settings of free text that an export keeps: the names of its parts, and how a table is read."""
NETWORKS = ("trunk.name", "trunk.vit.name", "text.model", "caption.pretrained", "caption.vectors")
"""The settings that take a Hub name or a path."""
PARENT = "an earlier run"  # a run is by default named after its data's folder


def contents_of(run: Run, components: Components, with_captions: bool, with_hashes: bool) -> Contents:
    """The weights that `components` has in memory replace the stored ones."""
    contents = Contents()
    index = _add_run(contents, "", run, components.loaded(), with_captions)
    _record_weights(index, run, components)
    contents.indexes[INDEX] = index.model_dump(mode="json")
    if (run.path / REDESCRIBER / INDEX).is_file():
        index = _add_run(contents, f"{REDESCRIBER}/", Run.open(run.path / REDESCRIBER), {}, with_captions)
        contents.indexes[f"{REDESCRIBER}/{INDEX}"] = index.model_dump(mode="json")
    if (run.path / FAMILIAR).is_file():
        contents.files[FAMILIAR] = load_tensors(run.path / FAMILIAR)
    if with_hashes and (run.path / TRAINED_ON).is_file():
        contents.files[TRAINED_ON] = load_tensors(run.path / TRAINED_ON)
    elif with_hashes:
        raise InputError(f"{run.name} has no hashes of its training images. Drop --with-hashes.")
    return contents


def _captions_needed(run: Run) -> str | None:
    """Why the run cannot work without captions of its data, if that is so."""
    settings = run.settings
    if settings.text.vectors is not None:
        return "text.encoder=precomputed looks up each caption of its file of vectors, held-out ones included"
    if run.holds("captioner") and CAPTIONERS[settings.caption.model].stores_captions:
        return f"the {settings.caption.model!r} captioner stores its training images' features with their captions"
    if run.holds("generator") and settings.generator.stores_crops:
        return f"the {settings.t2i.generator.kind!r} generator stores crops of its training images with their labels"
    return None


def _add_run(contents: Contents, prefix: str, run: Run, loaded: Mapping[str, nn.Module], with_captions: bool) -> Index:
    """Adds the run's files, and returns its index."""
    if (reason := _captions_needed(run)) and not with_captions:
        raise InputError(
            f"{run.name} cannot work without captions of its data: {reason}. Whoever gets the export could read them. "
            "If they may, add --with-captions (in Python, with_captions=True)."
        )
    for name in filter(run.holds, BUILDERS):
        weights = loaded[name].state_dict() if name in loaded else run.load_weights(name)
        place = run.weights_path(name).relative_to(run.path).as_posix()
        contents.files[prefix + place] = weights, {"vocabulary": key_of(run.vocabulary.words)}
    if run.settings.text.vectors is not None:
        contents.files[prefix + VECTORS] = load_tensors(run.path / VECTORS)
    return _shared_index(run, contents.local, with_captions)


def _shared_index(run: Run, local: dict[str, str], with_captions: bool) -> Index:
    index = run.index
    settings = _shared_settings(run, local, with_captions)
    values = flattened(settings.model_dump(mode="json"))
    origin = index.origin and Origin(
        preset=index.origin.preset,
        built_in=index.origin.built_in,
        named={key: values[key] for key in index.origin.named if key in values},
        photographs=index.origin.photographs,
    )
    renamed = with_places(index.pretrained, {path: name for name, path in local.items()})
    return Index(
        recipe=index.recipe,
        preset=index.preset,
        settings=settings,
        origin=origin,
        data=index.data.model_copy(update={"path": None}),
        vocabulary=index.vocabulary,
        examples=index.examples if with_captions else [],
        names=index.names,
        tokenizer=index.tokenizer,
        imported={f"file {number}": checksum for number, checksum in enumerate(index.imported.values(), 1)},
        pretrained={name: checksum for name, checksum in renamed.items() if _is_public(name, local)},
        encoders_from=_parent(index.encoders_from),
        started_from=_parent(index.started_from or run.settings.starter),
        stages=[record.model_copy(deep=True) for record in index.stages],
    )


def _record_weights(index: Index, run: Run, components: Components) -> None:
    """Where they are not those with which the run ended: a snapshot's, or changed since they were loaded."""
    index.changed = sorted({*run.index.changed, *components.changed()})
    record = next((record for record in index.stages if record.name == "t2i"), None)
    snapshot = components.snapshot
    if record and snapshot and snapshot.step != snapshots.result_step(run):
        record.step = snapshot.step
        record.steps = snapshot.step
        record.result = {"step": snapshot.step}
    if record and "generator" in index.changed:
        record.step = int(record.result.get("step", record.step))
        record.result = {}
    elif snapshot:
        index.snapshot = "best" if snapshot.chosen else "numbered"


def _parent(name: str | None) -> str | None:
    return name if name in (None, BUILT_IN, EVERYDAY) else PARENT


def _shared_settings(run: Run, local: dict[str, str], with_captions: bool) -> RunSettings:
    """Other free text goes back to its default. The export's own copies stand for the vectors and the re-describer."""
    own = flattened(run.settings.model_dump())
    texts = {key: own[key] for key in KEPT_TEXT}
    for key in NETWORKS:
        source = (own[key] or "").partition(":")[2] if key.startswith("trunk.") else own[key]
        is_local = source and not _is_hub_name(source)
        texts[key] = own[key].removesuffix(source) + _local_name(source, local) if is_local else own[key]
    if run.settings.text.vectors is not None:
        texts["text.vectors"] = VECTORS
    if (run.path / REDESCRIBER / INDEX).is_file():
        texts["redescriber"] = REDESCRIBER
    if with_captions:
        texts["data.template"] = own["data.template"]
    settings = _with_texts(run.settings, "", texts, local)
    shared = flattened(settings.model_dump())
    if left_out := [key for key, value in own.items() if value is not None and shared[key] is None]:
        log.info("The export leaves out the settings %s. Where one is needed, --set gives it.", ", ".join(left_out))
    return settings


def _with_texts(section: Section, prefix: str, texts: Mapping[str, Any], local: dict[str, str]) -> Section:
    changes: dict[str, Any] = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, BaseModel):
            changes[name] = _with_texts(value, f"{prefix}{name}.", texts, local)
        elif isinstance(value, dict):
            changes[name] = _without_paths(value, local)
        elif isinstance(value, str) and str in (field.annotation, *get_args(field.annotation)):
            changes[name] = texts.get(prefix + name, field.default)
    return section.model_copy(update=changes)


def _without_paths(value: Any, local: dict[str, str]) -> Any:
    """Of the options of a user's own parts, where any text may be a path."""
    if isinstance(value, dict):
        return {key: _without_paths(part, local) for key, part in value.items()}
    if isinstance(value, list):
        return [_without_paths(part, local) for part in value]
    if not (isinstance(value, str) and re.search(r"[/\\]\w", value)):
        return value
    # os.path, unlike Path, takes a text that is too long for a file name without an error.
    is_path = PureWindowsPath(value).root or value.startswith((LOCAL, "../", "~")) or os.path.exists(value)  # noqa: PTH110
    return _local_name(value, local) if is_path else value


def _local_name(path: str, local: dict[str, str]) -> str:
    """Its entry in `local`, which is added if it is new. Two paths with one last name are told apart by a number."""
    last = PureWindowsPath(path).name or "network"  # that class knows both kinds of slash
    name = LOCAL + last
    number = 1
    while local.setdefault(name, path) != path:
        number += 1
        name = f"{LOCAL}{number}-{last}"
    return name


def _is_public(name: str, local: Mapping[str, str]) -> bool:
    """Of a pretrained network. A run also lists its parents' networks, by paths that no setting names any more."""
    source = name.partition(":")[2] or name
    return source in local or _is_hub_name(source)


def _is_hub_name(source: str) -> bool:
    return is_hub_name(source.partition("@")[0])  # timm takes a revision after that sign
