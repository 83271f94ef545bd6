"""Which caption each image was drawn from. Images pair by name or id, never by their order in a folder."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mirrorlab.common.errors import InputError, log, some, unknown
from mirrorlab.common.text import parse_json, read_text
from mirrorlab.corpus.formats.entries import Annotations, Entry, as_text
from mirrorlab.corpus.formats.locate import Names, bare_name, key_of_image
from mirrorlab.corpus.formats.markup import unfenced
from mirrorlab.corpus.formats.names import fold, names_text
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import IMAGE_SUFFIXES, is_image_name
from mirrorlab.corpus.loading.annotations import Annotated, read_annotated
from mirrorlab.corpus.loading.keys import WAYS, check_column, is_number, keys_of, surest
from mirrorlab.corpus.options import ReadOptions

Captions = str | os.PathLike[str] | Mapping[str, str | Sequence[str]] | Sequence[str]
_SAMPLE = re.compile(r"(_s-?\d+(_\d+)?|-\d+)$")
"""What follows the key: AttnGAN's _s-1, DM-GAN's _s-1_0, our -0."""
_NUMBERED = re.compile(r"(\d{1,9})(-\d+)?")
_NUMBERED_FOLDER = re.compile(r"(?i)(?:prompt|caption|line|p)?[\s_-]?(\d+)(?:[\s_-].*)?")
_REPETITION = re.compile(r"(?i)(?:seed|run|sample|repeat|step|epoch)s?[\W_]*\d+")
_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
_KEYED_LINE = re.compile(rf'"?\d+"?\s*[,;|]|\S+\t+\S|.*?({_SUFFIXES})\b', re.IGNORECASE)
"""A row of a table, by its id or its image's name."""
PAIR_BY = ("line", "folder", *WAYS)


class MixedImages(InputError):
    """A folder holds images that its list of captions cannot all have made."""


@dataclass(frozen=True)
class CaptionFileOptions:
    """How files of captions are read, which split is taken, and what the images' names stand for."""

    options: ReadOptions = field(default_factory=ReadOptions)
    split: str | None = None
    pair_by: str | None = None
    own: Mapping[str, ReadOptions] = field(default_factory=dict)  # of one input alone: captions, fit_on or real

    def __post_init__(self) -> None:
        if self.pair_by not in (None, *PAIR_BY):
            raise unknown("value of --pair-by", str(self.pair_by), PAIR_BY)

    def of(self, prefix: str) -> ReadOptions:
        return self.options.model_copy(update=self.own.get(prefix, ReadOptions()).model_dump(exclude_unset=True))


@dataclass(frozen=True)
class Pair:
    """`key` is the caption's place in its file; `source` names the real image that it describes, if known."""

    image: int
    caption: str
    key: str
    source: str | None = None


@dataclass(frozen=True)
class Pairing:
    """`by` says how the images were matched with their captions; it is empty where the caller made both."""

    by: str
    pairs: Sequence[Pair]
    keys: Sequence[str]
    """Every caption that could have had an image."""
    notes: Sequence[str] = field(default_factory=tuple)
    way: str = "line"
    """The value of --pair-by that gives these pairs."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The file of each source whose id is another number than the file's."""


Pairer = Callable[[Sequence[str]], Pairing]


def plain_name(name: str) -> str:
    """A path with forward slashes, composed accents and no image suffix."""
    name = unicodedata.normalize("NFC", name.strip().replace("\\", "/"))
    return name.rsplit(".", 1)[0] if is_image_name(name) else name


class NameIndex(Names[str]):
    """Keys by the names of generated images, which may end in the number of a sample."""

    def __init__(self, keys: Iterable[str]) -> None:
        super().__init__((key, key) for key in dict.fromkeys(keys))

    def find(self, name: str) -> str | None:
        keys = self.fitting(name) or self.fitting(_without_sample(name))
        return keys[0] if len(keys) == 1 else None


def _without_sample(name: str) -> str:
    return _SAMPLE.sub("", plain_name(name))


def sample_group(name: str) -> str:
    """Equal for images that their names show to be of one caption, such as 00003-0.png and 00003-1.png."""
    return re.sub(r"(?<=\d)-\d+$", "", plain_name(name))


def tidy(caption: str) -> str:
    return " ".join(caption.split())


def pair_captions(
    names: Sequence[str], captions: Captions, reading: CaptionFileOptions | None = None
) -> tuple[Pairing, list[str]]:
    """The pairs, and messages about missing and doubled ids. `captions` is a file, a folder or a mapping."""
    reading = reading or CaptionFileOptions()
    if isinstance(captions, Mapping):
        origin = "the captions"
        pair: Pairer = partial(_by_key, _annotated(captions), [], reading)
    elif isinstance(captions, str | os.PathLike):
        origin = str(captions)
        pair = _from_file(Path(captions).expanduser(), reading)
    else:
        raise InputError("Images in a folder pair with captions by name: give a caption file or a mapping of names.")
    pairing = _by_file_or_folder(names, pair, reading.pair_by)
    paired = {pair.image for pair in pairing.pairs}
    strays = [name for index, name in enumerate(names) if index not in paired]
    if len(strays) >= len(paired):
        column = "" if pairing.way == "line" else " A table's other column is chosen by data.picture_column."
        raise InputError(
            f"{len(strays):,} of {len(names):,} images have no caption in {origin}: {some(strays)}. "
            f"Its ids look like {some(pairing.keys)}. Name each image <id>.png or <id>_s-1.png, or put it in a folder "
            f"<id> and add --pair-by folder; order is never guessed.{column}"
        )
    messages = list(pairing.notes)
    if strays:
        messages.append(f"{len(strays):,} images have no caption and are left out of text scores: {some(strays)}.")
    used = {pair.key for pair in pairing.pairs}
    if missing := [key for key in pairing.keys if key not in used]:
        messages.append(f"{len(missing):,} of {len(pairing.keys):,} ids in {origin} have no image: {some(missing)}.")
    return pairing, messages + _doubled(names, pairing.pairs)


def _doubled(names: Sequence[str], pairs: Sequence[Pair]) -> list[str]:
    files = defaultdict(list)
    for pair in pairs:
        files[plain_name(names[pair.image])].append(names[pair.image])
    doubled = [" and ".join(copies[:2]) for copies in files.values() if len(copies) > 1]
    return [f"{len(doubled):,} ids are doubled, and every copy is scored: {some(doubled)}."] if doubled else []


def _by_file_or_folder(names: Sequence[str], pair: Pairer, pair_by: str | None) -> Pairing:
    """In 00001/0000.png, either number may be the caption's. The other then counts samples."""
    folders = _folder_keys(names)
    count = len(set(folders) - {""})
    if pair_by or count < 2:
        return pair(folders if pair_by == "folder" else names)
    by_file = by_folder = None
    with suppress(InputError):
        by_file = pair(names)
    numbers = [key_of_image(_without_sample(name)) for name in names]
    counts_samples = {"0", "1"} & set(numbers) and len(set(zip(folders, numbers, strict=True))) > len(set(numbers))
    if by_file and by_file.pairs and not counts_samples:
        return by_file
    with suppress(InputError):
        by_folder = pair(folders)
    if by_folder and _is_complete(by_folder) and not (by_file and _is_complete(by_file)):
        return by_folder
    if not (by_file and by_file.pairs):
        return pair(names)  # for its message
    if _is_complete(by_file) and len(by_file.keys) > (2 * count if by_folder and by_folder.pairs else count):
        return by_file
    raise InputError(
        f"The images' numbers start again in each folder, so either the folder or the number of {names[0]} may stand "
        f"for its caption. Choose with --pair-by folder or --pair-by {by_file.way}, or name the images "
        "<id>-<sample>.png, such as 00001-0.png."
    )


def _folder_keys(names: Sequence[str]) -> list[str]:
    """Each image's outermost folder in which the paths differ. Among numbered samples, a grid.png gets none."""
    paths = [[part for part in name.split("/")[:-1] if not _REPETITION.fullmatch(part)] for name in names]
    levels = ({path[level] for path in paths if path[level:]} for level in range(max(map(len, paths), default=0)))
    depth = next((level for level, parts in enumerate(levels) if len(parts) > 1), 0)
    numbered = any(map(is_number, names))
    folders = [
        path[depth] if path[depth:] and (is_number(name) or not numbered) else ""
        for name, path in zip(names, paths, strict=True)
    ]
    return [number[1] if (number := _NUMBERED_FOLDER.fullmatch(folder)) else folder for folder in folders]


def _is_complete(pairing: Pairing) -> bool:
    return len({pair.key for pair in pairing.pairs}) == len(pairing.keys)


def _from_file(path: Path, reading: CaptionFileOptions) -> Pairer:
    options = reading.of("captions")
    if path.is_file() and path.suffix.lower() in (".txt", ""):
        lines = [line.strip() for line in read_text(path, options).rstrip().split("\n")]
        if not any(lines):
            raise InputError(f"{path} holds no captions.")
        names_columns = options.caption_column or options.picture_column
        has_header = names_columns and fold(names_columns) in map(fold, re.split("[\t,;|]", lines[0]))
        if not has_header and 2 * sum(bool(_KEYED_LINE.match(line)) for line in lines) < sum(map(bool, lines)):
            unused = [f"data.{key}" for key in sorted(options.model_fields_set - {"encoding", "keep_markup"})]
            for option in [*unused, "--split"] if reading.split else unused:
                log.warning("%s has no effect on %s, which pairs by line number.", option, path)
            return partial(_by_line, [_cleaned(line, path, options) for line in lines], path, reading.pair_by)
    known = read_annotated(path, reading.split, options)
    if reading.pair_by == "line":
        if any(len(texts) > 1 for texts in known.captions.values()):
            raise InputError(f"--pair-by line needs one caption for each id, and {path} has several.")
        return partial(_by_line, [texts[0] for texts in known.captions.values()], path, "line")
    is_coco = path.is_file() and path.suffix.lower() == ".json" and not options.picture_column
    return partial(_by_key, known, _with_caption_ids(path, known, options) if is_coco else [], reading)


def _cleaned(caption: str, path: Path, options: ReadOptions) -> str:
    """As the readers of tables would give it, so that a prompt scores the same from any file."""
    entry = Entry("", "")
    Annotations("", path).add_captions(entry, [caption], options)
    return entry.captions[0] if entry.captions else tidy(caption)


def _by_line(lines: Sequence[str], path: Path, pair_by: str | None, names: Sequence[str]) -> Pairing:
    """An image that points past the end, or at an empty line, shows that the numbering is not this file's."""
    if pair_by in WAYS:
        raise InputError(f"{path} has a caption a line and no {WAYS[pair_by]}; it takes --pair-by line or folder.")
    by_text = {fold(line): number for number, line in enumerate(lines) if fold(line)}
    numbers = {index: found for index, name in enumerate(names) if (found := _NUMBERED.fullmatch(bare_name(name)))}
    rows = {index: by_text[text] for index, name in enumerate(names) if (text := fold(bare_name(name))) in by_text}
    rows |= {index: int(number[1]) for index, number in numbers.items()}
    for index, row in rows.items():
        if row >= len(lines) or not lines[row]:
            raise InputError(
                f"{names[index]} belongs to line {row + 1} of {path}, which is "
                f"{'missing' if row >= len(lines) else 'empty'}. With one caption a line, the first line's image is "
                "00000.png; remove any images of other captions, or move that file away if it is not theirs."
            )
    if numbers and not pair_by:
        _check_numbering({names[index]: number for index, number in numbers.items()}, lines, path)
    pairs = [Pair(index, lines[row], f"{row:05}") for index, row in sorted(rows.items())]
    return Pairing("line number", pairs, [f"{number:05}" for number, line in enumerate(lines) if line])


def _check_numbering(numbers: Mapping[str, re.Match[str]], lines: Sequence[str], path: Path) -> None:
    """Every number has a line, but there are signs that it is not the image's own."""
    forms = {(name.rpartition("/")[0], bool(number[2])): name for name, number in numbers.items()}
    for (folder, is_sample), name in forms.items():
        if is_sample and (other := forms.get((folder, False))):
            raise MixedImages(
                f"{name} and {other} are named in two ways, as two `generate` commands leave them, and {path} "
                "describes only the later one. Remove the earlier images or, if it describes all, add --pair-by line."
            )
    rows = sorted({int(number[1]) for number in numbers.values()})
    if names_text(lines[0]):
        if rows[0] == 0 and rows[-1] < len(lines) - 1:
            raise InputError(f"{path} starts with the heading {lines[0]!r}. Remove it, or add --pair-by line.")
    elif rows[0] == 1 and 1 < len(rows) == rows[-1] and any(len(number[1]) != 5 for number in numbers.values()):
        raise InputError(
            f"The images are numbered from 1, but the lines of {path} count from 0. Number the images from 0 or, "
            "if the first line has no image, add --pair-by line."
        )


def _annotated(captions: Mapping[str, str | Sequence[str]]) -> Annotated:
    texts = {str(key): [value] if isinstance(value, str) else list(value) for key, value in captions.items() if value}
    return Annotated(
        path=Path("the captions"),
        files=[],
        captions=texts,
        images={key: key for key in texts},
        splits={key: split_of_path(key) or "train" for key in texts},
        keys={key: [key] for key in texts},
        elsewhere=frozenset(),
    )


def _by_key(
    known: Annotated, by_caption_id: Sequence[Pair], reading: CaptionFileOptions, names: Sequence[str]
) -> Pairing:
    """A number may be the id of a caption, the id of an image, or the name of its file."""
    pair_by = reading.pair_by if reading.pair_by in WAYS else None
    whole = {image.rpartition("/")[2] for image in known.images.values()}
    stems = {bare_name(name) for name in (*known.keys, *whole)}
    spelled = [
        name
        if name.rpartition("/")[2] in whole
        else (plain_name if bare_name(name) in stems else _without_sample)(name)
        for name in names
    ]
    ids = NameIndex(pair.key for pair in by_caption_id)
    entries = {pair.key: pair for pair in by_caption_id}
    found = ((row, entries[key]) for row, name in enumerate(names) if (key := ids.find(name)))
    by_caption = [Pair(row, entry.caption, entry.key, entry.source) for row, entry in found]
    files = {key: file for key, file in known.images.items() if key.isdecimal() and key_of_image(file) != key}
    as_captions = Pairing("caption id", by_caption, list(entries), way="caption-id", files=files)
    if pair_by == "caption-id":
        return as_captions
    way, fitting = keys_of([name for name in spelled if name], known, pair_by)
    pairs = []
    for row, name in enumerate(spelled):
        keys = [key for key in fitting.get(name, ()) if key in known.captions]
        if len({known.splits[key] for key in keys}) > 1:
            raise InputError(
                f"{names[row]} fits {some(keys)}, which are of different splits. Choose one with --split, "
                "or give the captions of one split."
            )
        if len(keys) == 1:
            pairs.append(Pair(row, known.captions[keys[0]][0], keys[0], keys[0]))
    as_files = set(map(bare_name, whole - set(known.keys)))
    if by_caption and not pair_by and sum(bare_name(name) in as_files for name in spelled) < len(by_caption):
        kinds = {"caption-id": by_caption, way: pairs}
        ways = {kind: {names[pair.image]: [pair.caption] for pair in paired} for kind, paired in kinds.items()}
        if surest(ways, str(known.path)) == "caption-id":
            return as_captions
    if pair_by != "file" and not by_caption_id:
        check_column(spelled, fitting, known, reading.of("captions"))
    rows = {str(row) for row in range(len(known.captions))}
    if not pair_by and len(pairs) < len(names) and set(map(key_of_image, spelled)) == rows:
        raise InputError(
            f"The images are numbered as the rows of {known.path} are, from 0, but its {WAYS[way]} are "
            f"{some(known.captions if way == 'id' else known.images.values())}. "
            f"Choose with --pair-by line or --pair-by {way}."
        )
    if all(len(known.captions[pair.key]) == 1 for pair in pairs):
        return Pairing("image name", pairs, list(known.captions), [], way, files)
    note = (
        "These names say which image was described, not by which of its captions; the first is used. "
        "If another was the prompt, text scores are too low: name images by caption id, or list the prompts."
    )
    return Pairing("image name, first caption", pairs, list(known.captions), [note], way, files)


def _with_caption_ids(path: Path, known: Annotated, options: ReadOptions) -> list[Pair]:
    """COCO's captions that have ids of their own, as yet without an image. An id with two texts stands for neither."""
    data = parse_json(unfenced(read_text(path, options)), str(path))
    notes = data.get("annotations") if isinstance(data, dict) else data
    if not isinstance(notes, list):
        return []
    by_id = defaultdict(set)
    for note in notes:
        match note:
            case {"id": key, "caption": str(text)} if text.strip():
                caption = _cleaned(text, path, options)
                if (image := as_text(note.get("image_id"))) in known.keys:
                    by_id[as_text(key)].add((caption, image))
    return [Pair(-1, text, key, image) for key, found in by_id.items() if len(found) == 1 for text, image in found]
