"""Reading a data set in whichever format it comes."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mirrorlab.corpus.archives import TAR_SUFFIXES, unpacked
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.examples import Corpus
from mirrorlab.corpus.folders import is_litter, list_files, split_named
from mirrorlab.corpus.formats.entries import Annotations, NotCaptions
from mirrorlab.corpus.joining import join
from mirrorlab.corpus.locating import PICTURE_FOLDER, PictureIndex, Tree
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.pictures import is_picture_name
from mirrorlab.corpus.recognising import assign_splits, read_file, read_folder

__all__ = ["ReadOptions", "read_corpus"]

_DEFAULTS = ReadOptions()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Reading makes millions of objects and no cycles; the collector would walk them all again and again."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@_collector_paused()
def read_corpus(path: Path | str, options: ReadOptions = _DEFAULTS) -> Corpus:
    """A folder, an annotation file or an archive, with the splits that it declares and else all under "train".

    No picture is opened: `store.prepare` finds the damaged ones.
    """
    path = existing(path)
    if path.suffix.lower() == ".zip" and path.is_file():
        path = unpacked(path)
    if path.is_dir():
        tree = Tree(path, list_files(path))
        pictures = _picture_tree(tree, options)
        index = PictureIndex(pictures)
        files = read_folder(tree, index, options)
    else:
        try:
            files = [read_file(path, options)]
        except NotCaptions:
            if path.name.lower().endswith(TAR_SUFFIXES):  # no shard, but perhaps a packed folder
                return read_corpus(unpacked(path), options)
            raise
        if _holds_its_pictures(files[0]):
            tree = pictures = Tree(path.parent, [])
        else:
            tree = Tree(path.parent, list_files(path.parent))
            pictures = _picture_tree(tree, options)
        index = PictureIndex(pictures)
    near = tree if path.is_dir() else files_beside(path)
    assign_splits(files, [near] if pictures is tree else [near, _flickr_lists(pictures.root)])
    return join(files, index, whole_folder=path.is_dir() and pictures is tree)


def existing(path: Path | str) -> Path:
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path


def files_beside(path: Path) -> Tree:
    return Tree(path.parent, sorted(other.name for other in path.parent.iterdir() if not is_litter(other.name)))


def _holds_its_pictures(found: Annotations) -> bool:
    return not any(isinstance(entry.picture, str) for entry in found.entries)


def _picture_tree(tree: Tree, options: ReadOptions) -> Tree:
    """The folder asked for; else the data's own; else, if that has no pictures, the usual folders next to it."""
    if options.pictures:
        given = Path(options.pictures if os.sep == "\\" else options.pictures.replace("\\", "/")).expanduser()
        folder = next((place for place in (tree.root / given, given, tree.root / ".." / given) if place.is_dir()), None)
        if folder is None:
            raise InputError(f"There is no picture folder {given}, in {tree.root} or in the current folder.")
        return Tree(folder, list_files(folder))
    if any(map(is_picture_name, tree.files)):
        return tree
    parent = Path(os.path.normpath(tree.root / ".."))
    try:
        usual = sorted(
            path for path in parent.iterdir() if PICTURE_FOLDER.fullmatch(path.name) or split_named(path.name)
        )
        files = [f"{folder.name}/{name}" for folder in usual if folder.is_dir() for name in list_files(folder)]
    except (OSError, InputError):
        return tree
    return Tree(parent, files) if any(map(is_picture_name, files)) else tree


def _flickr_lists(pictures: Path) -> Tree:
    """Flickr8k-CN has no splits of its own; Flickr8k's lie with or next to the pictures."""
    for folder in (pictures, pictures / "Flickr8k_text", pictures / ".." / "Flickr8k_text", pictures / ".."):
        if names := sorted(path.name for path in folder.glob("Flickr_8k.*Images.txt")):
            return Tree(folder, names)
    return Tree(pictures, [])
