"""WebDataset shards: tar files in which a picture and its captions share a name."""

import tarfile
from collections import defaultdict
from pathlib import Path

from mirrorlab.corpus import limits
from mirrorlab.corpus.archives import DAMAGE, Budget, plain_tar
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.folders import is_litter, split_of_path
from mirrorlab.corpus.formats.captionfiles import CAPTION_SUFFIXES, add_caption_file
from mirrorlab.corpus.formats.entries import Annotations, Entry, NotCaptions
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.pictures import is_picture_name
from mirrorlab.corpus.sources import PictureSlice


def read_shard(path: Path, options: ReadOptions) -> Annotations:
    """Pictures stay inside the shard; nothing is unpacked under a name that it chooses."""
    found, plain = Annotations("webdataset", path), plain_tar(path)
    try:
        with tarfile.open(plain, "r:") as archive:
            for key, members in _samples(found, archive, plain.stat().st_size).items():
                _add_sample(found, archive, plain, key, members, options)
    except DAMAGE as error:
        raise InputError(f"{path} is damaged, or not a tar file: {error}.") from error
    if not any(entry.captions for entry in found.entries):
        raise NotCaptions(f"{path} holds no picture with a caption file of the same name.")
    return found


def _samples(found: Annotations, archive: tarfile.TarFile, size: int) -> dict[str, dict[str, tarfile.TarInfo]]:
    """Members by their name without its extension, then by that extension."""
    samples: dict[str, dict[str, tarfile.TarInfo]] = defaultdict(dict)
    budget = Budget(found.path)
    try:
        for member in archive:
            budget.spend(0)
            name = member.name.replace("\\", "/").removeprefix("./")
            if not member.isfile() or member.issparse() or any(map(is_litter, name.split("/"))):
                continue
            if member.size > limits.PICTURE_BYTES:
                found.problems.append(f"{found.path}::{name} is above the limit of {limits.PICTURE_BYTES:,} bytes.")
            elif member.offset_data + member.size <= size:
                key, _, extension = name.rpartition(".")
                samples[key]["." + extension.lower()] = member
        whole = archive.offset < size
    except tarfile.ReadError:
        whole = False
    if not whole:
        found.problems.append(f"{found.path} is cut short; its last pictures are lost.")
    return samples


def _add_sample(
    found: Annotations,
    archive: tarfile.TarFile,
    plain: Path,
    key: str,
    members: dict[str, tarfile.TarInfo],
    options: ReadOptions,
) -> None:
    picture = next((members[suffix] for suffix in sorted(members) if is_picture_name(suffix)), None)
    texts = [suffix for suffix in CAPTION_SUFFIXES if suffix in members]
    if picture is None:
        found.problems += [f"{found.path}::{key}{suffix} has no picture." for suffix in texts[:1]]
        return
    source = PictureSlice(plain, picture.offset_data, picture.size, f"{found.path}::{picture.name}")
    entry = Entry(key, source, split=split_of_path(key))
    for suffix in texts:
        if not entry.captions:
            add_caption_file(found, entry, _contents(archive, members[suffix]), f"{found.path}::{key}{suffix}", options)
    if ".cls" in members:
        entry.label = _contents(archive, members[".cls"]).decode(errors="replace").strip() or None
    found.entries.append(entry)


def _contents(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    return file.read(limits.CAPTION_FILE_BYTES + 1) if file else b""
