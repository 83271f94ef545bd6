"""Keeping generated pictures out of their own reference, as when one folder lies in the other."""

import os
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.corpus.errors import log, some
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.sources import PictureFile
from mirrorlab.eval.images.inputs.sets import PictureSet


def separated(generated: PictureSet, real: PictureSet) -> tuple[PictureSet, PictureSet]:
    """A file in both sets stays in the inner one. A set that is compared with itself is kept, with a warning."""
    ours, theirs = ([_file_of(picture) for picture in side.pictures] for side in (generated, real))
    shared = (set(ours) & set(theirs)) - {None}
    if not shared:
        return generated, real
    only_generated = [place for place, file in enumerate(ours) if file not in shared]
    only_real = [place for place, file in enumerate(theirs) if file not in shared]
    names = some(name for name, file in zip(generated.names, ours, strict=True) if file in shared)
    both = f"{len(shared):,} files are among both the generated and the real pictures"
    if only_real:
        log.warning("%s, and are left out of the real ones: %s.", both, names)
        return generated, real.at(only_real)
    if only_generated and not generated.in_order:  # else captions may count on the positions
        log.warning("%s, and are left out of the generated ones: %s.", both, names)
        return generated.at(only_generated), real
    log.warning("%s: the pictures are their own reference, so the scores say nothing of a model.", both)
    return generated, real


def without_generated(examples: Sequence[Example], generated: PictureSet) -> Sequence[Example]:
    """The training pairs that a judge of these pictures may be fitted on."""
    files = {_file_of(picture) for picture in generated.pictures} - {None} if examples else set()
    kept = [example for example in examples if _file_of(example.picture) not in files]
    if len(kept) < len(examples):
        log.warning(
            "%d training pictures are the generated files; no judge is fitted on them.", len(examples) - len(kept)
        )
    return kept


def _file_of(picture: object) -> str | None:
    """The same through every symbolic link and spelling."""
    path = picture.path if isinstance(picture, PictureFile) else picture
    return os.path.normcase(os.path.realpath(path)) if isinstance(path, Path) else None
