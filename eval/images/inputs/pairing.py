"""Which caption each image was drawn from. Images pair by name or id, never by their order in a folder."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from mirrorlab.corpus.errors import InputError, log, some
from mirrorlab.corpus.io.folders import split_of_path
from mirrorlab.corpus.io.images import IMAGE_SUFFIXES, is_image_name
from mirrorlab.corpus.io.text import read_json, read_text
from mirrorlab.corpus.loading.annotations import read_captions
from mirrorlab.corpus.options import ReadOptions

Captions = str | os.PathLike[str] | Mapping[str, str | Sequence[str]] | Sequence[str]
_SAMPLE = re.compile(r"(_s-?\d+(_\d+)?|-\d+)$")
"""What follows the key: AttnGAN's _s-1, DM-GAN's _s-1_0, our -0."""
_NUMBERED = re.compile(r"(\d{1,9})(?:-\d+)?")
_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)")
_SUFFIXES = "|".join(map(re.escape, IMAGE_SUFFIXES))
_KEYED_LINE = re.compile(rf'"?\d+"?\s*[,;|]|\S+\t|.*?({_SUFFIXES})\b', re.IGNORECASE)
"""A row of a table, by its id or its image's name."""
BY_LINE = "line number"


@dataclass(frozen=True)
class CaptionFileOptions:
    """How files of captions are read, and which split is taken of one that has several."""

    options: ReadOptions = field(default_factory=ReadOptions)
    split: str | None = None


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


def plain_name(name: str) -> str:
    """A path with forward slashes, composed accents and no image suffix."""
    name = unicodedata.normalize("NFC", name.strip().replace("\\", "/"))
    return name.rsplit(".", 1)[0] if is_image_name(name) else name


class NameIndex:
    """Finds the one key that a name stands for, whatever folders, suffix or leading zeros either has."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            for form in self._forms(plain_name(key)):
                self._keys[form].add(key)

    @staticmethod
    def _forms(name: str) -> list[str]:
        """From the most exact to the least: the whole path, ever fewer folders, the bare number."""
        parts = name.split("/")
        number = _NUMBER.fullmatch(parts[-1])
        return [*("/".join(parts[start:]) for start in range(len(parts))), *([number[1]] if number else [])]

    def find(self, name: str) -> str | None:
        keys = self.candidates(name)
        return keys[0] if len(keys) == 1 else None

    def candidates(self, name: str) -> list[str]:
        """The keys that fit best. A name in one split's folder never fits a key in another's."""
        name = plain_name(name)
        split = split_of_path(name)
        for form in (*self._forms(name), *self._forms(_SAMPLE.sub("", name))):
            keys = self._keys.get(form, set())
            if fitting := [key for key in keys if not split or split_of_path(plain_name(key)) in (None, split)]:
                return sorted(fitting)
        return []


def sample_group(name: str) -> str:
    """Equal for images that their names show to be of one caption, such as 00003-0.png and 00003-1.png."""
    return re.sub(r"(?<=\d)-\d+$", "", plain_name(name))


def pair_captions(
    names: Sequence[str], captions: Captions, reading: CaptionFileOptions | None = None
) -> tuple[Pairing, list[str]]:
    """The pairs, and messages about missing and doubled ids. `captions` is a file, a folder or a mapping."""
    if isinstance(captions, Mapping):
        origin = "the captions"
        pairing = _by_image(names, {str(key): value for key, value in captions.items()})
    elif isinstance(captions, str | os.PathLike):
        origin = str(captions)
        pairing = _from_file(names, Path(captions).expanduser(), reading or CaptionFileOptions())
    else:
        raise InputError("Images in a folder pair with captions by name: give a caption file or a mapping of names.")
    paired = {pair.image for pair in pairing.pairs}
    strays = [name for index, name in enumerate(names) if index not in paired]
    if len(strays) >= len(paired):
        raise InputError(
            f"{len(strays):,} of {len(names):,} images have no caption in {origin}: {some(strays)}. "
            f"Its ids look like {some(pairing.keys)}. "
            "Name each image <id>.png or <id>_s-1.png; order is never guessed."
        )
    messages = list(pairing.notes)
    if strays:
        messages.append(f"{len(strays):,} images have no caption and are left out of text scores: {some(strays)}.")
    used = {pair.key for pair in pairing.pairs}
    if missing := [key for key in pairing.keys if key not in used]:
        messages.append(f"{len(missing):,} of {len(pairing.keys):,} ids in {origin} have no image: {some(missing)}.")
    return pairing, messages + _doubled(names, pairing.pairs)


def _doubled(names: Sequence[str], pairs: Sequence[Pair]) -> list[str]:
    claims = defaultdict(list)
    for pair in pairs:
        sample = _SAMPLE.search(plain_name(names[pair.image]))
        claims[pair.key, sample and sample[0]].append(names[pair.image])
    doubled = [" and ".join(files[:2]) for files in claims.values() if len(files) > 1]
    return [f"{len(doubled):,} ids are doubled, and every copy is scored: {some(doubled)}."] if doubled else []


def _from_file(names: Sequence[str], path: Path, reading: CaptionFileOptions) -> Pairing:
    options = reading.options
    found = _without_columns(names, path, options.encoding) if path.is_file() else None
    names_columns = options.caption_column or options.picture_column
    if found is None or (names_columns and not (found.by == BY_LINE and found.pairs)):
        return _by_image(names, read_captions(path, reading.split, options))
    unused = [f"data.{key}" for key in sorted(options.model_fields_set - {"encoding"})]
    for option in [*unused, "--split"] if reading.split else unused:
        log.warning("%s has no effect on %s, which pairs by %s.", option, path, found.by)
    return found


def _without_columns(names: Sequence[str], path: Path, encoding: str | None) -> Pairing | None:
    """For the files whose captions have ids of their own: COCO's, and those with one caption a line."""
    if path.suffix.lower() == ".json":
        return _by_coco_ids(names, path, encoding)
    if path.suffix.lower() in (".txt", ""):
        lines = [line.strip() for line in read_text(path, encoding, "data.encoding").rstrip().split("\n")]
        if 2 * sum(bool(_KEYED_LINE.match(line)) for line in lines) < sum(map(bool, lines)):
            return _by_line(names, [tidy(line) for line in lines], path)
    return None


def _by_line(names: Sequence[str], lines: Sequence[str], path: Path) -> Pairing:
    """An image that points past the end, or at an empty line, shows that the numbering is not this file's."""
    pairs = []
    for index, name in enumerate(names):
        if number := _NUMBERED.fullmatch(PurePosixPath(plain_name(name)).name):
            line = int(number[1])
            if line >= len(lines) or not lines[line]:
                state = "missing" if line >= len(lines) else "empty"
                raise InputError(
                    f"{name} belongs to line {line + 1} of {path}, which is {state}. "
                    "With one caption a line, the first line's image is 00000.png."
                )
            pairs.append(Pair(index, lines[line], f"{line:05}"))
    return Pairing(BY_LINE, pairs, [f"{number:05}" for number, line in enumerate(lines) if line])


def _by_image(names: Sequence[str], captions: Mapping[str, str | Sequence[str]]) -> Pairing:
    texts = {key: [value] if isinstance(value, str) else list(value) for key, value in captions.items() if value}
    index = NameIndex(texts)
    pairs = []
    for place, name in enumerate(names):
        keys = index.candidates(name)
        if len({split_of_path(plain_name(key)) for key in keys} - {None}) > 1:
            raise InputError(
                f"{name} fits {some(keys)}, which are of different splits. Choose one with --split, "
                "or give the captions of one split."
            )
        if len(keys) == 1:
            pairs.append(Pair(place, texts[keys[0]][0], keys[0], keys[0]))
    if all(len(texts[pair.key]) == 1 for pair in pairs):
        return Pairing("picture name", pairs, list(texts))
    note = (
        "These names say which image was described, not by which of its captions; the first is used. "
        "If another was the prompt, text scores are too low: name images by caption id, or list the prompts."
    )
    return Pairing("picture name, first caption", pairs, list(texts), [note])


def _by_coco_ids(names: Sequence[str], path: Path, encoding: str | None) -> Pairing | None:
    """Numbers may be ids of captions or of images; the kind that explains more names is taken."""
    data = read_json(path, encoding)
    entries = _entries_with_ids(data.get("annotations") if isinstance(data, dict) else data)
    if not entries:
        return None
    by_caption = _by_caption_id(names, entries)
    captions = defaultdict(list)
    for entry in entries:
        captions[entry["image_id"]].append(entry["caption"])
    by_image = _by_image(names, captions)
    images = data.get("images") if isinstance(data, dict) else None
    files = {
        str(image["file_name"]): captions.get(_id(image.get("id")), [])
        for image in (images if isinstance(images, list) else [])
        if isinstance(image, dict) and "file_name" in image
    }
    stems = {PurePosixPath(plain_name(file)).name for file in files}
    exact = sum(_SAMPLE.sub("", PurePosixPath(plain_name(name)).name) in stems for name in names)
    if exact and exact >= max(len(by_caption.pairs), len(by_image.pairs)):
        return _by_image(names, files)
    ours, theirs = ([pair.caption for pair in pairing.pairs] for pairing in (by_caption, by_image))
    if len(ours) == len(theirs) and ours != theirs:
        raise InputError(
            f"The images' numbers are both caption ids and image ids of {path}. Name the images as its "
            'file_name entries do, or give a JSON object of {"name": "caption"}.'
        )
    return by_caption if len(ours) >= len(theirs) else by_image


def _entries_with_ids(annotations: object) -> list[dict[str, str]]:
    """The entries that have both ids and a caption. An image of any other is then reported as having none."""
    entries = [
        {key: _id(entry[key]) for key in ("id", "image_id")} | {"caption": tidy(entry["caption"])}
        for entry in (annotations if isinstance(annotations, list) else [])
        if isinstance(entry, dict) and {"id", "image_id"} <= entry.keys() and isinstance(entry.get("caption"), str)
    ]
    return [entry for entry in entries if entry["caption"]]


def _id(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def tidy(caption: str) -> str:
    return " ".join(caption.split())


def _by_caption_id(names: Sequence[str], entries: Sequence[Mapping[str, str]]) -> Pairing:
    known: dict[str, Mapping[str, str]] = {}
    clashes = {e["id"] for e in entries if known.setdefault(e["id"], e)["caption"] != e["caption"]}
    index = NameIndex(known.keys() - clashes)
    found = ((place, index.find(name)) for place, name in enumerate(names))
    pairs = [Pair(place, known[key]["caption"], key, known[key]["image_id"]) for place, key in found if key]
    notes = [
        f"{len(clashes):,} caption ids are doubled with different texts and are not used: {some(sorted(clashes))}."
    ]
    return Pairing("caption id", pairs, list(known), notes if clashes else [])
