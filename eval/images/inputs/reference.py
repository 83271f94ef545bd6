"""Which of the images in REAL are the reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.formats.splitfolders import SplitFolders
from mirrorlab.corpus.loading.read import read_corpus
from mirrorlab.corpus.loading.splits import complete_splits
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images.inputs.sets import ARRAY_SUFFIXES, ImageSet, folder_of, from_path, of_examples
from mirrorlab.eval.images.protocols import Protocol


@dataclass(frozen=True)
class HeldOut:
    """The real images under a protocol. The other fields are empty where they are no data set's."""

    images: ImageSet
    split: str = ""
    examples: Sequence[Example] = ()
    training: Sequence[Example] = ()


def without_protocol(path: Path) -> ImageSet:
    """Every image below the folder; or, of a folder for each split, the test images and else the validation ones."""
    if folder_of(path).is_file() and path.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(
            f"{path} is not a folder, an archive or an .npz file. To take the held-out images of a data set, "
            "add --protocol mirrorlab."
        )
    return _held_out_folder(path, None)


def held_out(path: Path, protocol: Protocol, options: ReadOptions) -> HeldOut:
    """A folder, an archive or an array needs no captions."""
    if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
        return HeldOut(from_path(path))
    try:
        corpus = read_corpus(path, options)
        split = protocol.split_among([name for name, examples in corpus.splits.items() if examples])
    except InputError as error:
        if not folder_of(path).is_dir() or options.model_fields_set:
            raise
        log.info("%s is taken as a plain folder of images. As a data set: %s", path, error)
        return HeldOut(_held_out_folder(path, protocol))
    found = of_examples(path.resolve().name, corpus.splits[split])
    found = replace(found, origin=f"the {split} split of {path}")
    return HeldOut(found, split, corpus.splits[split], _training_pairs(corpus))


def _training_pairs(corpus: Corpus) -> Sequence[Example]:
    """Those that a run trains on, which leave out any that it sets aside for a missing split."""
    if not corpus.splits.get("train"):
        return ()
    try:
        return complete_splits(corpus).splits["train"]
    except InputError:  # too few to set any aside
        return corpus.splits["train"]


def _held_out_folder(path: Path, protocol: Protocol | None) -> ImageSet:
    """Splits go by the names of sub-folders. Without a protocol, a single one does not count."""
    found = from_path(path)
    folders = SplitFolders(found.names)
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(found.names):
        if split := folders.split_of(name):
            rows.setdefault(split, []).append(row)
    if protocol and rows:
        chosen = protocol.split_among(rows)
    elif len(rows) > 1:
        chosen = "test" if "test" in rows else "val"
    else:
        return found
    return replace(found.at(rows[chosen]), origin=f"the {chosen} split of {path}")
