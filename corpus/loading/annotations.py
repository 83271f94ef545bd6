"""Captions without their images, as scoring needs them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.common.collector import collector_paused
from mirrorlab.common.errors import InputError, log, some
from mirrorlab.common.files import identity_of
from mirrorlab.corpus.formats.detect import assign_splits, read_alone, read_folder
from mirrorlab.corpus.formats.entries import Annotations, Entry
from mirrorlab.corpus.formats.locate import ImageIndex, Tree, bare_name
from mirrorlab.corpus.formats.splitfolders import SplitFolders
from mirrorlab.corpus.io.archives import unpacked
from mirrorlab.corpus.io.folders import list_files, split_named
from mirrorlab.corpus.loading.image_folders import image_tree
from mirrorlab.corpus.loading.join import Pair, matches_of, merged
from mirrorlab.corpus.loading.notices import announce
from mirrorlab.corpus.loading.read import existing, files_beside
from mirrorlab.corpus.options import ReadOptions


@dataclass(frozen=True)
class Annotated:
    """Images by key. A key is the image's id, unless several images have that id; then it is `SPLIT/ID`."""

    path: Path
    files: Sequence[Annotations]
    captions: dict[str, list[str]]  # without the images that have none
    images: Mapping[str, str]  # each one's file name
    splits: Mapping[str, str]
    keys: Mapping[str, Sequence[str]]  # by every id that a file gives
    elsewhere: frozenset[tuple[str, str]]  # the split and bare name of each image that `split` left out


@collector_paused()
def read_annotated(
    path: Path | str, split: str | None = None, options: ReadOptions | None = None, without: Sequence[Path] = ()
) -> Annotated:
    """In a folder, the files and folders `without` are not read."""
    path = existing(path)
    options = options or ReadOptions()
    files, index = _read(path, split, options, without)
    used = ["encoding"] if path.suffix.lower() == ".zip" else []
    announce(files, options, [*used, "pictures"] if index else used)
    if problems := [problem for found in files for problem in found.problems]:
        log.warning("%s%s", problems[0], f" ({len(problems) - 1:,} more problems.)" if problems[1:] else "")
    pairs = [pair for found in files for pair in _placed(found, index)]
    ids = defaultdict(list)
    for pair in pairs:
        ids[pair.place].append(pair.entry.id)
    pairs = merged(pairs, [], options)
    present = {_split_of(pair) for pair in pairs if pair.entry.captions}
    if not present:
        raise InputError(f"{path} holds no captions.")
    wanted = split_named(split) or split if split else None
    if wanted and wanted not in present:
        raise InputError(f"{path} has no {split!r} split; it has {', '.join(sorted(present))}.")
    chosen = _by_key([pair for pair in pairs if wanted in (None, _split_of(pair))])
    keys = defaultdict(list)
    for key, pair in chosen.items():
        for name in dict.fromkeys(ids[pair.place]):
            keys[name].append(key)
    left_out = (pair for pair in pairs if wanted not in (None, _split_of(pair)))
    return Annotated(
        path=path,
        files=files,
        captions={key: pair.entry.captions for key, pair in chosen.items() if pair.entry.captions},
        images={key: _name_of(pair.entry) for key, pair in chosen.items()},
        splits={key: _split_of(pair) for key, pair in chosen.items()},
        keys=dict(keys),
        elsewhere=frozenset((_split_of(pair), bare_name(_name_of(pair.entry))) for pair in left_out),
    )


def _read(
    path: Path, split: str | None, options: ReadOptions, without: Sequence[Path]
) -> tuple[list[Annotations], ImageIndex]:
    if path.suffix.lower() == ".zip" and path.is_file():
        path = unpacked(path, options)
    if path.is_dir():
        tree = Tree(path, list_files(path))
        index = ImageIndex(image_tree(tree, options) if options.pictures else tree)
        files = _read_folder_without(tree, index, options, without)
        assign_splits(files, [tree], options)
        return files, index
    files = [read_alone(path, options)]
    nothing = Tree(path.parent, [])
    assign_splits(files, [files_beside(path) if split else nothing], options)
    if options.pictures or (split and not any(entry.split for entry in files[0].entries)):
        if split and (named := split_named(path.absolute().parent.name)):
            for entry in files[0].entries:
                entry.split = entry.split or named
        return files, ImageIndex(image_tree(Tree(path.parent, list_files(path.parent)), options))
    return files, ImageIndex(nothing)


def _read_folder_without(
    tree: Tree, index: ImageIndex, options: ReadOptions, without: Sequence[Path]
) -> list[Annotations]:
    root = tree.root.resolve()
    inner = [path for path in without if not root.is_relative_to(path.resolve())]
    excluded = {identity_of(file) for path in inner for file in _files_of(path)} - {None}
    images = set(index.names)
    skipped = {name for name in tree.files if excluded and name not in images and identity_of(root / name) in excluded}
    if not skipped:
        return read_folder(tree, index, options)
    remark = f"{some(str(tree.root / name) for name in sorted(skipped))} cannot be scored against itself"
    try:
        files = read_folder(Tree(tree.root, [name for name in tree.files if name not in skipped]), index, options)
    except InputError as error:
        raise InputError(f"{remark}, and is not read as a part of {tree.root}. {error}") from error
    log.info("%s, and is not read as a part of %s.", remark, tree.root)
    return files


def _files_of(path: Path) -> list[Path]:
    return [path / name for name in list_files(path)] if path.is_dir() else [path]


def _placed(found: Annotations, index: ImageIndex) -> Iterator[Pair]:
    """Two files may speak of one image. What one file tells apart stays apart."""
    matches = matches_of(found, index) if index else {}
    folders = SplitFolders([*index.names, *map(_name_of, found.entries), *(entry.id for entry in found.entries)])
    namesakes: dict[object, list[object]] = defaultdict(list)
    for row, entry in enumerate(found.entries):
        spelling = entry.id, entry.image
        place: object = entry.id, bare_name(_name_of(entry))
        if row in matches and len(matches[row].names) == 1:
            place = entry.image = matches[row].names[0]
        elif not isinstance(entry.image, str):
            place = entry.image
        entry.split = entry.split or folders.split_of(_name_of(entry)) or folders.split_of(entry.id)
        if spelling not in namesakes[place]:
            namesakes[place].append(spelling)
        yield Pair((place, namesakes[place].index(spelling)), entry, found.path)


def _by_key(pairs: Sequence[Pair]) -> dict[str, Pair]:
    """One image with the same captions in two splits is still one image."""
    distinct = {(pair.place, tuple(pair.entry.captions)): pair for pair in pairs}.values()
    uses = Counter(pair.entry.id for pair in distinct)
    uses_in_split = Counter((pair.entry.id, _split_of(pair)) for pair in distinct)
    keyed: dict[str, Pair] = {}
    for pair in distinct:
        key = pair.entry.id
        if uses_in_split[key, _split_of(pair)] > 1:
            key = _name_of(pair.entry)
        elif uses[key] > 1:
            key = f"{_split_of(pair)}/{key}"
        keyed[f"{key}~{len(keyed)}" if key in keyed else key] = pair
    return keyed


def _split_of(pair: Pair) -> str:
    return pair.entry.split or "train"


def _name_of(entry: Entry) -> str:
    return entry.image if isinstance(entry.image, str) else entry.id
