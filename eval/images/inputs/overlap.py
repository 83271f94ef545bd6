"""Keeping generated images out of their own reference, as when one folder lies in the other."""

import os
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.common.errors import log, some
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.sources import ImageFile
from mirrorlab.eval.images.inputs.sets import ImageSet


def separated(generated: ImageSet, real: ImageSet) -> tuple[ImageSet, ImageSet]:
    """A file in both sets stays in the inner one. A set that is compared with itself is kept, with a warning."""
    ours, theirs = ([_file_of(image) for image in side.images] for side in (generated, real))
    shared = (set(ours) & set(theirs)) - {None}
    if not shared:
        return generated, real
    only_generated = [place for place, file in enumerate(ours) if file not in shared]
    only_real = [place for place, file in enumerate(theirs) if file not in shared]
    names = some(name for name, file in zip(generated.names, ours, strict=True) if file in shared)
    both = f"{len(shared):,} files are among both the generated and the real images"
    if only_real:
        log.warning("%s, and are left out of the real ones: %s.", both, names)
        return generated, real.at(only_real)
    if only_generated and not generated.in_order:  # else captions may count on the positions
        log.warning("%s, and are left out of the generated ones: %s.", both, names)
        return generated.at(only_generated), real
    log.warning("%s: the images are their own reference, so the scores say nothing of a model.", both)
    return generated, real


def without_generated(examples: Sequence[Example], generated: ImageSet) -> Sequence[Example]:
    """The training pairs that a judge of these images may be fitted on."""
    files = {_file_of(image) for image in generated.images} - {None} if examples else set()
    kept = [example for example in examples if _file_of(example.image) not in files]
    if len(kept) < len(examples):
        log.warning(
            "%d training images are the generated files; no judge is fitted on them.", len(examples) - len(kept)
        )
    return kept


def _file_of(image: object) -> str | None:
    """The same through every symbolic link and spelling."""
    path = image.path if isinstance(image, ImageFile) else image
    return os.path.normcase(os.path.realpath(path)) if isinstance(path, Path) else None
