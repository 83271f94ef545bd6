"""Telling which files hold captions, and in which format."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError, some
from mirrorlab.common.text import UnknownEncoding, decode_text, read_bytes
from mirrorlab.corpus.formats import attngan, celeba, splitlists
from mirrorlab.corpus.formats.captionfiles import CAPTION_SUFFIXES, find_caption_files, read_caption_files
from mirrorlab.corpus.formats.entries import PLAIN_TABLE, Ambiguous, Annotations, NotCaptions, Uncaptioned
from mirrorlab.corpus.formats.jsonfiles import read_json_text
from mirrorlab.corpus.formats.locate import ImageIndex, Tree, stem_of
from mirrorlab.corpus.formats.markup import uncoloured, unfenced
from mirrorlab.corpus.formats.parquet import read_parquet
from mirrorlab.corpus.formats.shards import read_shard
from mirrorlab.corpus.formats.splitfolders import SplitFolders
from mirrorlab.corpus.formats.tables import read_table
from mirrorlab.corpus.formats.workbooks import read_workbook
from mirrorlab.corpus.io.archives import TAR_SUFFIXES
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.options import ReadOptions

_BINARY_READERS: dict[tuple[str, ...], Callable[[Path, ReadOptions], Annotations]] = {
    (".xlsx", ".xlsm"): read_workbook,
    (".parquet", ".pq"): read_parquet,
    TAR_SUFFIXES: read_shard,
}
_JSON = (".json", ".jsonl", ".ndjson")
_UNREAD = (".xls", ".ods", ".numbers")
_CANDIDATES = (*_JSON, *_UNREAD, ".csv", ".tsv", ".tab", ".psv", ".txt", ".token", ".xlsx", ".xlsm", ".parquet", ".pq")
# Companions of the published data sets, some of them huge.
_COMPANION = re.compile(
    r"(?:readme|licen[cs]e|requirements|instances_|person_keypoints_|panoptic_|stuff_|image_info_|list_bbox|list_landm"
    r"|identity_celeba|dataset_infos?\.|expertannotations|crowdflowerannotations|flickr8k\.lemma|example_).*"
    rf"|bounding_boxes\.txt|image_class_labels\.txt|.*_stats\.json|{splitlists.CLASS_LISTS}|{splitlists.PARTITION}",
    re.IGNORECASE,
)
_ROCO_SIDE = re.compile(r"(?:cuis|dlinks|keywords|semtypes)\.txt")
_SAYS_CAPTIONS = re.compile(r"caption|reference", re.IGNORECASE)
MAY_DESCRIBE = re.compile(r"caption|descri|annotation|metadata|prompt|sentence|text|\.(?:xls|ods|numbers)$", re.I)
_TELLING = re.compile(r"caption|metadata|annotation|dataset_|token|train|val|test", re.IGNORECASE)


def read_file(path: Path, options: ReadOptions) -> Annotations:
    """One annotation file, by its extension if it is binary and else by its contents."""
    name = path.name.lower()
    for suffixes, reader in _BINARY_READERS.items():
        if name.endswith(suffixes):
            return reader(path, options)
    if name.endswith(_UNREAD):
        raise NotCaptions(f"{path} is a kind of spreadsheet that cannot be read; save it as .xlsx or CSV.")
    if is_image_name(name) or name.endswith((".pickle", ".pkl")):
        raise NotCaptions(f"{path} is not an annotation file; give the data set's folder.")
    text, legacy = decode_text(read_bytes(path, limits.TEXT_BYTES), str(path), options)
    text = unfenced(uncoloured(text))
    if name.endswith(_JSON) or re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        found = read_json_text(path, text, options)
    elif not options.caption_column and (header := celeba.attribute_header(text)) is not None:
        found = celeba.read_attributes(path, text, header)
    else:
        found = read_table(path, text, options)
    if legacy:
        found.encodings[legacy] = str(path)
    return found


def read_alone(path: Path, options: ReadOptions) -> Annotations:
    """The file that the user named. If its layout is unknown, the error shows one that is known."""
    try:
        return read_file(path, options)
    except Ambiguous:
        raise
    except NotCaptions as error:
        raise NotCaptions(f"{error} {PLAIN_TABLE}") from None


def read_folder(tree: Tree, index: ImageIndex, options: ReadOptions) -> list[Annotations]:
    """All the annotations in a folder."""
    chosen = _chosen_files(tree, options)
    suffixes = dict.fromkeys([*CAPTION_SUFFIXES, *(Path(name).suffix.lower() for name in chosen if options.files)])
    own, spare = find_caption_files(Tree(tree.root, chosen), index, [suffix for suffix in suffixes if suffix])
    own_stems = {stem_of(name.rpartition(".")[0]) for name in own}
    shards = [name for name in chosen if name.lower().endswith(TAR_SUFFIXES)]
    beside_shards = {name.partition(".tar")[0] for name in shards}  # img2dataset's lists of addresses
    others = [
        name
        for name in (chosen if options.files else _candidates(tree))
        if stem_of(stem := name.rpartition(".")[0]) not in own_stems
        and not (stem in beside_shards and name.endswith(".parquet"))
    ]
    if tree.named(r"filenames\.(?:pickle|pkl)|bounding_boxes\.txt") and own:
        others = [name for name in others if _among(name, _folders(own), own)]
    refused: dict[str, InputError] = {}
    readable = _read_each(tree, others, options, refused)
    if by_image := _read_by_image(tree, own, refused, options):
        readable.insert(0, by_image)
    files = _best(readable, index)
    if shards and not (files and index):
        files = _read_each(tree, shards, options, refused) or files
    _account_for(tree, files, index, refused)
    taken = {found.path for found in files}
    rivals = [found.path for found in readable if found.path not in taken and _names_images(found, index)]
    undecided = [name for name, error in refused.items() if isinstance(error, Ambiguous)]
    texts = [name for name in spare if not name.lower().endswith(".json")]
    files[0].passed_over += [path for path in rivals if path.is_file()]
    files[0].passed_over += [tree.root / name for name in undecided + texts]
    files[0].used.add("files")
    return files


def _chosen_files(tree: Tree, options: ReadOptions) -> list[str]:
    """A pattern fits a file's name, or its path in the folder."""
    if not options.files:
        return tree.files
    patterns = [pattern.strip().replace("\\", "/").lower() for pattern in options.files.split(",")]

    def fits(name: str) -> bool:
        spellings = name.lower(), name.lower().rpartition("/")[2]
        return any(pattern == one or fnmatchcase(one, pattern) for pattern in patterns for one in spellings)

    chosen = [name for name in tree.files if fits(name) and not is_image_name(name)]
    if not chosen:
        raise InputError(f"No file in {tree.root} fits {options.prefix}.files={options.files}.")
    return chosen


def _candidates(tree: Tree) -> list[str]:
    """The files that may hold captions."""
    roco = _folders(tree.named(r"captions\.txt"))
    names = []
    for name in tree.files:
        folder, _, own = name.rpartition("/")
        side_file = folder in roco and _ROCO_SIDE.fullmatch(own)
        if own.lower().endswith(_CANDIDATES) and not _COMPANION.fullmatch(own) and not side_file:
            names.append(name)
    return names


def _folders(names: list[str]) -> set[str]:
    return {name.rpartition("/")[0] for name in names}


def _among(name: str, folders: set[str], own: list[str]) -> bool:
    """Whether a file looks like one more of the images' own caption files."""
    folder = name.rpartition("/")[0]
    return name.lower().endswith(own[0][-4:].lower()) and (folder in folders or name.startswith(("text/", "text_c10/")))


def _read_each(tree: Tree, names: list[str], options: ReadOptions, refused: dict[str, InputError]) -> list[Annotations]:
    files = []
    for name in names:
        try:
            files.append(read_file(tree.root / name, options))
        except InputError as error:
            refused[name] = error
    return files


def _read_by_image(
    tree: Tree, own: list[str], refused: dict[str, InputError], options: ReadOptions
) -> Annotations | None:
    """Caption files, including those whose image is missing, with whatever AttnGAN's layout adds."""
    folders = _folders(own)
    lists = set(tree.named(splitlists.IMAGE_LISTS))
    orphans = [name for name in refused if own and _among(name, folders, own) and name not in lists]
    orphans = [name for name in orphans if isinstance(refused[name], NotCaptions) or not _TELLING.search(name)]
    for name in orphans:
        del refused[name]
    keys = attngan.pickled_keys(tree)
    found = read_caption_files(tree, sorted(own + orphans), options) if own else None
    if found is None and keys:
        found = attngan.read_pickled_captions(tree, keys, options)
    if found is None:
        return None
    if keys:
        attngan.apply_keys(found, keys)
    if tree.named(r"bounding_boxes\.txt"):
        found.used.add("crop")
    if options.crop:
        attngan.apply_boxes(found, tree)
    return found


def _best(files: list[Annotations], index: ImageIndex) -> list[Annotations]:
    """A file whose columns were guessed counts if it names an image that is here, and no surer file comes first."""
    here = [found for found in files if found.guessed and _names_images(found, index)]
    here = [found for found in here if found.format != "celeba-attributes"] or here
    if sure := [found for found in files if not found.guessed and found.entries]:
        splits = {_split_by_name(found) for found in sure}
        other_split = [found for found in here if None not in splits and _split_by_name(found) not in {None, *splits}]
        tables = [found for found in other_split if found.format in ("table", "json", "jsonl")]
        return sure + [found for found in here if _is_named_for_captions(found) or found in tables]
    guessed = here or files
    named = [found for found in guessed if _is_named_for_captions(found)]
    return [found for found in guessed if found in named or not any(_repeats(found, other) for other in named)]


def _repeats(found: Annotations, other: Annotations) -> bool:
    """Whether a file speaks of another's images."""
    if found.path.parent != other.path.parent or _split_by_name(found) != _split_by_name(other):
        return False
    ids = {stem_of(entry.id) for entry in other.entries}
    return 2 * sum(stem_of(entry.id) in ids for entry in found.entries) > len(found.entries)


def _is_named_for_captions(found: Annotations) -> bool:
    return found.path.is_file() and bool(_SAYS_CAPTIONS.search(found.path.name))


def _split_by_name(found: Annotations) -> str | None:
    return split_of_path(f"{found.path.parent.name}/{found.path.name}", by_name=True) if found.path.is_file() else None


def _names_images(found: Annotations, index: ImageIndex) -> bool:
    return any(index.knows(str(entry.image)) for entry in found.entries[:1000])


def _account_for(tree: Tree, files: list[Annotations], index: ImageIndex, refused: dict[str, InputError]) -> None:
    """A damaged file that is named like a part of the data stops the reading; any other is mentioned."""
    damaged = {name: error for name, error in refused.items() if not isinstance(error, NotCaptions)}
    for name, error in damaged.items():
        shard = name.lower().endswith((*TAR_SUFFIXES, ".parquet"))
        undecoded = isinstance(error, UnknownEncoding) and not name.lower().endswith(".txt")
        if not files or undecoded or (_TELLING.search(name) and not shard):
            raise error
        files[0].problems.append(str(error))
    if not files:
        raise _no_captions(tree, index, refused)
    tables = [name for name in refused if name not in damaged and not name.lower().endswith(".txt")]
    covered = {None, *map(_split_by_name, files)}
    files[0].problems += [str(refused[name]) for name in tables if split_of_path(name, by_name=True) not in covered]


def _no_captions(tree: Tree, index: ImageIndex, refused: dict[str, InputError]) -> InputError:
    """`Uncaptioned`, unless a file that could not be read looks as if it held the captions."""
    if not tree.files:
        return InputError(f"{tree.root} is empty.")
    reasons = sorted(map(str, refused.values()), key=lambda reason: "--set" not in reason)[:3]
    notes = [f"No captions were found in {tree.root} ({len(index):,} images).", *reasons]
    if any(isinstance(error, Ambiguous) for error in refused.values()):
        return InputError(" ".join(notes))
    if archives := tree.named(r".*\.zip"):
        notes.append(f"If the captions are in {archives[0]}, give that file in place of the folder.")
    if unread := [name for name in tree.files if not (is_image_name(name) or name in refused or name in archives)]:
        notes.append(f"Not read: {some(unread)}.")
    notes.append("Captions are paired with images by name, not by line: a.txt beside a.jpg holds those of that image.")
    message = " ".join([*notes, PLAIN_TABLE])
    if not index or any(map(MAY_DESCRIBE.search, [*refused, *archives])):
        return InputError(message)
    error = Uncaptioned(message)
    error.others = [tree.root / name for name in [*refused, *archives]]
    return error


def assign_splits(files: list[Annotations], trees: list[Tree], options: ReadOptions) -> None:
    """Where a file gives no split itself: by lists beside it, else by its own name or folder."""
    names = {found: found.path.relative_to(trees[0].root).as_posix() for found in files if not found.path.is_dir()}
    folders = SplitFolders(names.values())
    for found in files:
        named = None
        if found in names:
            named = split_of_path(found.path.name, by_name=True) or folders.split_of(names[found])
        if named is None:
            splitlists.apply_split_lists(found, trees, options)
        for entry in found.entries:
            entry.split = entry.split or named
