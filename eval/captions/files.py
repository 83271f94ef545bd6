"""Users' results and references, read so that the one is never taken for the other."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.common.errors import InputError, log, some_quoted
from mirrorlab.corpus.formats.detect import read_file
from mirrorlab.corpus.formats.entries import Annotations
from mirrorlab.corpus.loading.annotations import Annotated, read_annotated
from mirrorlab.corpus.loading.notices import announce
from mirrorlab.corpus.loading.read import existing
from mirrorlab.corpus.options import ReadOptions, ResultOptions
from mirrorlab.corpus.vocabulary import has_words, tokenize

_COPIED_SHARE = 0.9


@dataclass(frozen=True)
class CandidateFile:
    path: Path
    captions: dict[str, str]
    files: Sequence[Annotations]


def read_results(path: Path, options: ReadOptions | None = None, without: Sequence[Path] = ()) -> CandidateFile:
    """One caption for each image. An empty caption is kept: leaving it out would raise the scores."""
    path = existing(path)
    options = options or ResultOptions()
    if path.is_dir():
        folder = read_annotated(path, options=options, without=without)
        files = folder.files
        rows = [(key, folder.captions.get(key, [])) for key in folder.images]
    else:
        found = read_file(path, options)
        if found.problems:
            raise InputError(found.problems[0])
        announce([found], options)
        files = [found]
        rows = [(entry.id, entry.captions) for entry in found.entries]
        if found.format == "json" and path.is_file():
            rows += [(key, []) for key in _repeated_ids(path)]
    uses = Counter(name for name, _ in rows)
    if doubled := dict.fromkeys(name for name, captions in rows if len(captions) > 1 or uses[name] > 1):
        in_parts = any("one_caption" in found.used for found in files)
        raise InputError(
            f"{path} has more than one caption for {some_quoted(doubled)}. Results hold one caption an image, "
            "and come before the references on the command line."
            + (" For a caption in several lines or items, add --set results.one_caption=true." if in_parts else "")
        )
    if not rows:
        raise InputError(f"{path} holds no captions.")
    if empty := [name for name, captions in rows if not any(map(has_words, captions))]:
        log.warning("%s: the captions of %s have no words; they are scored as empty.", path, some_quoted(empty))
    return CandidateFile(path, {name: "".join(captions) for name, captions in rows}, files)


def _repeated_ids(path: Path) -> list[str]:
    """Doubled ids that reading hides: equal keys of a JSON map, and an id whose other caption is empty."""
    try:
        top = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except ValueError:
        return []
    if isinstance(top, tuple):
        ids = [key for key, _ in top]
    else:
        ids = [str(value) for item in top if isinstance(item, tuple) for key, value in item if key == "image_id"]
    return [name for name, uses in Counter(ids).items() if uses > 1]


def read_references(path: Path, split: str | None, options: ReadOptions, systems: Sequence[CandidateFile]) -> Annotated:
    """A folder is read without the results in it. One table may hold both, in different columns."""
    references = read_annotated(path, split, options, without=[system.path for system in systems])
    for system in systems:
        if any(_overlap(ours, theirs) for ours in system.files for theirs in references.files):
            raise InputError(
                f"{system.path} would be scored against itself. Give other references or, for two columns of one "
                "table, --set results.caption_column=NAME --set data.caption_column=NAME."
            )
    return references


def _overlap(ours: Annotations, theirs: Annotations) -> bool:
    """Whether both were read from the same place."""
    if not ours.path.samefile(theirs.path) or ours.sheets != theirs.sheets:
        return False
    if ours.path.is_dir() and {one.own_file for one in ours.entries}.isdisjoint(one.own_file for one in theirs.entries):
        return False
    return not (ours.columns and theirs.columns and set(ours.columns).isdisjoint(theirs.columns))


def check_not_copied(system: CandidateFile, captions: Mapping[str, str], references: Annotated) -> None:
    """`captions` are the system's, by the references' keys. Copies of references show a wrong file or column."""
    copied = sum(tokenize(text) in map(tokenize, references.captions[key]) for key, text in captions.items())
    if copied < _COPIED_SHARE * len(captions):
        return
    finding = f"{copied:,} of the {len(captions):,} captions in {system.path} are word for word their references."
    for found in system.files:
        if found.rivals:
            raise InputError(
                f"{finding} Name the system's column with --set results.caption_column=NAME; "
                f"the choices are {some_quoted([*found.columns, *found.rivals], 12)}."
            )
    log.warning("%s Are these the system's own?", finding)
