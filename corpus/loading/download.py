"""Fetching a public data set: resumably, verified, and with a way round a dead link."""

import errno
import hashlib
import http.client
import os
import re
import shutil
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from mirrorlab.common import limits
from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import naming, replace
from mirrorlab.common.outputs import Outputs
from mirrorlab.corpus.io.archives import unpack
from mirrorlab.corpus.io.folders import is_litter, list_files
from mirrorlab.corpus.loading.catalogue import Archive, DataSet

Progress = Callable[[str, int, int | None], None]
"""Told a file's name, its bytes so far, and its size if known."""

_STATE = ".downloads"
_PAUSES = (1, 4, 15, 40)  # seconds between attempts that gain no byte
_LONGEST_PAUSE = 120  # whatever a server asks for
_PASSING = (408, 429)  # besides the server's own errors


def get(data: DataSet, folder: Path, progress: Progress, overwrite: bool = False) -> None:
    """Bring every archive into `folder` and unpack it there. Finished steps are not repeated."""
    state = folder / _STATE
    names = {archive.name for archive in data.archives}
    others = [path for path in folder.glob("*") if path.name not in names and not is_litter(path.name)]
    if others and not (state.is_dir() or overwrite):
        raise InputError(
            f"{folder} already holds other files, such as {others[0].name}. "
            "Choose another --out, or add the data set to them with --overwrite."
        )
    outputs = Outputs(overwrite=overwrite, folders=True)
    state.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(state / "lock", timeout=0):
            waiting = [archive for archive in data.archives if not (state / f"{archive.name}.unpacked").exists()]
            outputs.check({folder / archive.gives for archive in waiting})
            _check_room(waiting, folder)
            failures = []
            for archive in waiting:
                try:
                    _obtain(archive, folder, progress)
                    _install(archive, folder, outputs)
                except InputError as error:
                    failures.append(str(error))
    except Timeout:
        raise InputError(f"Another command is already downloading into {folder}.") from None
    if failures:
        raise InputError("\n".join(failures))


def _check_room(archives: list[Archive], folder: Path) -> None:
    here = [path for archive in archives for path in (folder / archive.name, _part(archive, folder)) if path.is_file()]
    needed = 2 * sum(archive.size or 0 for archive in archives) - sum(path.stat().st_size for path in here)
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(f"This needs about {needed / 1e9:.1f} GB in {folder}, which has {free / 1e9:.1f} GB free.")


def _part(archive: Archive, folder: Path) -> Path:
    return folder / _STATE / f"{archive.name}.part"


def _obtain(archive: Archive, folder: Path, progress: Progress) -> None:
    target = folder / archive.name
    part = _part(archive, folder)
    reasons = []
    if target.is_file():
        if not _matches(archive, target):
            raise InputError(f"{target} does not have the published checksum. Remove it, then run this again.")
        return
    for url in archive.urls:
        reason = _fetch(url, archive, part, progress)
        if reason is None and _matches(archive, part):
            replace(part, target)
            return
        if reason is None:
            part.unlink()
        reasons.append(f"{url}: {reason or 'the checksum is wrong'}")
    raise InputError(
        f"Could not get {archive.name} ({'; '.join(reasons)}). Run the same command to try again, or download it by "
        f"hand from {archive.page or archive.urls[-1]} and save it as {target} first."
    )


def _matches(archive: Archive, path: Path) -> bool:
    if archive.checksum is None:
        return True
    algorithm, _, expected = archive.checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest() == expected


def downloads_allowed() -> bool:
    return os.environ.get("MIRRORLAB_NO_DOWNLOAD", "").lower() in ("", "0", "false", "no")


def _fetch(url: str, archive: Archive, part: Path, progress: Progress) -> str | None:
    """None once `part` is complete, or else why it is not."""
    if not downloads_allowed():
        return "MIRRORLAB_NO_DOWNLOAD is set"
    part.touch()
    furthest = part.stat().st_size
    stalls = 0
    while True:
        asked = 0
        try:
            return _transfer(url, archive, part, progress)
        except urllib.error.HTTPError as error:
            error.close()
            if error.code == 416:  # nothing lies past what is here; the checksum or the unpacking judges it
                return None
            reason = f"HTTP {error.code}"
            if error.code < 500 and error.code not in _PASSING:
                return reason
            if (seconds := error.headers.get("Retry-After", "")).isdecimal():
                asked = min(int(seconds), _LONGEST_PAUSE)
        except (OSError, http.client.HTTPException) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise InputError(f"There is no room left for {part}. Make room, then run this again.") from error
            reason = str(getattr(error, "reason", error))
        if part.stat().st_size > furthest:
            furthest = part.stat().st_size
            stalls = 0
            continue
        if stalls == len(_PAUSES):
            return reason
        pause = max(asked, _PAUSES[stalls])
        log.info("%s: %s. Trying again in %d s.", archive.name, reason, pause)
        time.sleep(pause)
        stalls += 1


def _transfer(url: str, archive: Archive, part: Path, progress: Progress) -> str | None:
    done = part.stat().st_size
    headers = {"User-Agent": "mirrorlab"} | ({"Range": f"bytes={done}-"} if done else {})
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=30) as reply:
        if reply.headers.get_content_type() == "text/html":
            return "it answered with a web page, not the file"
        done = done if reply.status == 206 else 0
        total = archive.size if reply.length is None else done + reply.length
        with part.open("ab" if done else "wb") as file:
            while block := reply.read(2**18):
                if (done := done + len(block)) > (archive.size or limits.ARCHIVE_BYTES):
                    file.truncate(0)
                    return "it sent more than the file's size"
                file.write(block)
                progress(archive.name, done, total)
    if total is not None and done < total:
        raise ConnectionError("the connection closed early")
    return None


def _install(archive: Archive, folder: Path, outputs: Outputs) -> None:
    """Unpack out of sight and then move into place, so that an interrupted command leaves no half folder."""
    path = folder / archive.name
    scratch = folder / _STATE / "unpacking"
    log.info("Unpacking %s.", path)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        with naming(folder):
            items = sorted(_unpack(archive, path, scratch).iterdir())
        outputs.check(folder / item.name for item in items)
        for item in items:
            outputs.move_in(item, folder / item.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    (folder / _STATE / f"{archive.name}.unpacked").touch()


def _unpack(archive: Archive, path: Path, scratch: Path) -> Path:
    """The folder in `scratch` that holds what the archive gives."""
    try:
        unpack(path, scratch, lambda name: bool(re.fullmatch(archive.keep, name)))
        paths = (name.split("/") for name in list_files(scratch))
        above = next((parts[: parts.index(archive.gives)] for parts in paths if archive.gives in parts), None)
        if above is None:
            raise InputError(f"{path} holds no {archive.gives}, so it is not the file that is needed.")
        top = scratch.joinpath(*above)
        if (top / "text.zip").is_file():  # copies of AttnGAN's archive may hold the captions in a second one
            unpack(top / "text.zip", top)
    except InputError as error:
        raise InputError(f"{error} Remove {path}, then run this again.") from error
    return top
