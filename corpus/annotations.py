"""Captions without their pictures, as scoring needs them."""

from pathlib import Path

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.folders import list_files, split_named, split_of_path
from mirrorlab.corpus.locating import PictureIndex, Tree
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.reading import existing, files_beside
from mirrorlab.corpus.recognising import assign_splits, read_file, read_folder


def read_captions(
    path: Path | str, split: str | None = None, options: ReadOptions | None = None
) -> dict[str, list[str]]:
    """Captions by picture id, from an annotation file or a data set's folder.

    The id is COCO's or Karpathy's number as text, and otherwise the picture's name as the file gives it.
    """
    path, options = existing(path), options or ReadOptions()
    if path.is_dir():
        tree = Tree(path, list_files(path))
        files = read_folder(tree, PictureIndex(tree), options)
    else:
        files = [read_file(path, options)]
        tree = files_beside(path) if split else Tree(path.parent, [])
    assign_splits(files, [tree])
    if problems := [problem for found in files for problem in found.problems]:
        log.warning("%s%s", problems[0], f" ({len(problems) - 1:,} more problems.)" if problems[1:] else "")
    wanted = split_named(split) or split if split else None
    captions: dict[str, list[str]] = {}
    present = set()
    for entry in (entry for found in files for entry in found.entries if entry.captions):
        present.add(own := entry.split or split_of_path(entry.id) or "train")
        if wanted in (None, own):
            captions.setdefault(entry.id, []).extend(entry.captions)
    if not present:
        raise InputError(f"{path} holds no captions.")
    if not captions:
        raise InputError(f"{path} has no {split!r} split; it has {', '.join(sorted(present))}.")
    return captions
