"""Where a data set's images lie: with its captions, in a folder next to them, or in archives beside them."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.formats.entries import Annotations
from mirrorlab.corpus.formats.locate import IMAGE_FOLDER, ImageIndex, Tree
from mirrorlab.corpus.io.archives import TAR_SUFFIXES, name_encoding, open_zip, unpacked
from mirrorlab.corpus.io.folders import list_files, split_named
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.options import ReadOptions

ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
_SAMPLE = 1000


def image_tree(tree: Tree, options: ReadOptions) -> Tree:
    """The folder asked for; else the data's own; else, if that has no images, the usual folders next to it."""
    if options.pictures:
        given = Path(options.pictures if os.sep == "\\" else options.pictures.replace("\\", "/")).expanduser()
        folder = next((place for place in (tree.root / given, given, tree.root / ".." / given) if place.exists()), None)
        if folder is None:
            raise InputError(f"There is no image folder {given}, in {tree.root} or in the current folder.")
        if folder.is_file() and folder.name.lower().endswith(ARCHIVE_SUFFIXES):
            folder = unpacked(folder, options)
        return Tree(folder, list_files(folder))
    if any(map(is_image_name, tree.files)):
        return tree
    parent = Path(os.path.normpath(tree.root / ".."))
    try:
        usual = sorted(path for path in parent.iterdir() if IMAGE_FOLDER.fullmatch(path.name) or split_named(path.name))
        files = [f"{folder.name}/{name}" for folder in usual if folder.is_dir() for name in list_files(folder)]
    except (OSError, InputError):
        return tree
    return Tree(parent, files) if any(map(is_image_name, files)) else tree


def with_packed_images(
    tree: Tree, files: Sequence[Annotations], index: ImageIndex, options: ReadOptions
) -> Tree | None:
    """`tree` with its archives' images, if the named images are nowhere else. `a.zip` counts as a folder `a`."""
    archives = [name for name in tree.files if name.lower().endswith(ARCHIVE_SUFFIXES)]
    wanted = [entry.image for found in files for entry in found.entries[:_SAMPLE] if isinstance(entry.image, str)]
    if not archives or not wanted or any(map(index.knows, wanted)):
        return None
    every = [entry.image for found in files for entry in found.entries if isinstance(entry.image, str)]
    packed: dict[str, Path] = {}
    for name in archives:
        if _may_hold(tree.root / name, every, options):
            packed |= _images_of(tree.root, name, options)
            log.info("Images are taken from %s.", tree.root / name)
    return Tree(tree.root, sorted({*tree.files, *packed}), packed) if packed else None


def _may_hold(path: Path, images: Sequence[str], options: ReadOptions) -> bool:
    """A zip file lists its members cheaply. For any other, and a damaged one, unpacking will tell."""
    if not zipfile.is_zipfile(path):
        return True
    try:
        with open_zip(path, name_encoding(path, options)) as archive:
            members = ImageIndex(Tree(path, archive.namelist()))
    except (zipfile.BadZipFile, UnicodeDecodeError):
        return True
    return any(map(members.knows, images))


def _images_of(root: Path, name: str, options: ReadOptions) -> dict[str, Path]:
    folder = unpacked(root / name, options)
    suffix = next(suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix))
    stem = name[: -len(suffix)]
    own = f"{stem.rpartition('/')[2]}/"
    members = filter(is_image_name, list_files(folder))
    return {f"{stem}/{member.removeprefix(own)}": folder / member for member in members}
