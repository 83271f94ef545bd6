"""WebDataset shards: tar files in which an image and its captions share a name."""

import tarfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError, some
from mirrorlab.corpus.formats.captionfiles import CAPTION_SUFFIXES, add_caption_file, describe_caption_files
from mirrorlab.corpus.formats.entries import Annotations, Entry, NotCaptions
from mirrorlab.corpus.formats.names import CAPTION_NAMES, IMAGE_NAMES, first_named, fold
from mirrorlab.corpus.formats.splitfolders import SplitFolders
from mirrorlab.corpus.io.archives import DAMAGE, Budget, plain_tar
from mirrorlab.corpus.io.folders import is_litter
from mirrorlab.corpus.io.images import is_image_name
from mirrorlab.corpus.io.sources import ImageSlice
from mirrorlab.corpus.options import ReadOptions

Sample = dict[str, tarfile.TarInfo]
"""Members by all of their name that follows the key, such as `.jpg` or `.caption.txt`."""


def read_shard(path: Path, options: ReadOptions) -> Annotations:
    """Images stay inside the shard; nothing is unpacked under a name that it chooses."""
    found = Annotations("webdataset", path)
    plain = plain_tar(path)
    try:
        with tarfile.open(plain, "r:") as archive:
            for key, members in _samples(found, archive, plain.stat().st_size).items():
                _add_sample(found, archive, plain, key, members, options)
    except DAMAGE as error:
        raise InputError(f"{path} is damaged, or not a tar file: {error}.") from error
    if not found.marked_up and not any(entry.captions for entry in found.entries):
        raise NotCaptions(f"{path} holds no image with a caption file of the same name.")
    folders = SplitFolders(entry.id for entry in found.entries)
    for entry in found.entries:
        entry.split = folders.split_of(entry.id)
    describe_caption_files(found, options)
    return found


def _samples(found: Annotations, archive: tarfile.TarFile, size: int) -> dict[str, Sample]:
    """By the name without its last extension."""
    samples: dict[str, Sample] = defaultdict(dict)
    budget = Budget(found.path)
    try:
        for member in archive:
            budget.spend(0)
            name = member.name.replace("\\", "/").removeprefix("./")
            if not member.isfile() or member.issparse() or any(map(is_litter, name.split("/"))):
                continue
            if member.size > limits.IMAGE_BYTES:
                found.problems.append(f"{found.path}::{name} is above the limit of {limits.IMAGE_BYTES:,} bytes.")
            elif member.offset_data + member.size <= size:
                key, _, extension = name.rpartition(".")
                samples[key]["." + extension.lower()] = member
        whole = archive.offset < size
    except tarfile.ReadError:
        whole = False
    if not whole:
        found.problems.append(f"{found.path} is cut short; its last images are lost.")
    return _by_first_dot(samples)


def _by_first_dot(samples: dict[str, Sample]) -> dict[str, Sample]:
    """WebDataset's keys end at the first dot. A name such as `v1.2` stays whole where an image and a text share it."""
    regrouped: dict[str, Sample] = defaultdict(dict)
    for name, members in samples.items():
        folder, slash, own = name.rpartition("/")
        key = folder + slash + own.partition(".")[0]
        if any(map(is_image_name, members)) and any(suffix in members for suffix in CAPTION_SUFFIXES):
            key = name
        for suffix, member in members.items():
            regrouped[key][name[len(key) :] + suffix] = member
    return regrouped


def _add_sample(
    found: Annotations, archive: tarfile.TarFile, plain: Path, key: str, members: Sample, options: ReadOptions
) -> None:
    images = _likeliest(sorted(filter(is_image_name, members)), IMAGE_NAMES, options.picture_column)
    texts = [ending for suffix in CAPTION_SUFFIXES for ending in sorted(members) if ending.endswith(suffix)]
    if not images:
        found.problems += [f"{found.path}::{key}{ending} has no image." for ending in texts[:1]]
        return
    fields = [ending for ending in texts if _field(ending) and not ending.endswith(".json")]
    chosen = _likeliest(fields, CAPTION_NAMES, options.caption_column)
    for endings, option in ((images, "picture_column"), (chosen, "caption_column")):
        if any(map(_field, endings)):
            found.used.add(option)
        if len(choices := dict.fromkeys(map(_field, endings))) > 1:
            raise InputError(
                f"{found.path}::{key} has the fields {some(choices)}; "
                f"name one with --set {options.prefix}.{option}=NAME."
            )
    plain_texts = [ending for ending in texts if ending not in fields]
    asked = chosen and fold(_field(chosen[0])) == fold(options.caption_column)
    image = members[images[0]]
    source = ImageSlice(plain, image.offset_data, image.size, f"{found.path}::{image.name}")
    entry = Entry(key, source)
    for ending in chosen if asked else plain_texts + chosen:
        if not entry.captions:
            entry.own_file = key + ending
            add_caption_file(found, entry, _contents(archive, members[ending]), f"{found.path}::{key}{ending}", options)
    if ".cls" in members:
        entry.label = _contents(archive, members[".cls"]).decode(errors="replace").strip() or None
    found.entries.append(entry)


def _field(ending: str) -> str:
    """ "caption" for `.caption.txt`, and nothing for `.txt`."""
    return ending.rpartition(".")[0].lstrip(".")


def _likeliest(endings: Sequence[str], usual: Sequence[str], asked: str | None) -> list[str]:
    """Those of the field asked for, or of none, or of a usual one; else all."""
    fields = [_field(ending) for ending in endings]
    best = first_named(fields, [fold(asked), "", *usual])
    return [ending for ending, field in zip(endings, fields, strict=True) if best in (None, field)]


def _contents(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    return file.read(limits.CAPTION_FILE_BYTES + 1) if file else b""
