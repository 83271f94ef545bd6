"""The file that `mirrorlab caption --out` fills as it goes, and continues after a stop.

Hidden files beside it are its mark. NAME.source stands for the model and the options, and after a space for the
weights of a pretrained captioner, which earlier releases left out. NAME.pictures holds, for each row, the row as it was
written and the hash of its image; the first release wrote none.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from mirrorlab.common.errors import InputError, log, some, some_quoted
from mirrorlab.common.files import append_line, naming, write_text
from mirrorlab.common.outputs import Outputs
from mirrorlab.corpus.formats.entries import MODEL_LABELLED
from mirrorlab.corpus.formats.locate import key_of_image
from mirrorlab.corpus.formats.object_files import read_image_list
from mirrorlab.eval.comparison.escaping import spreadsheet
from mirrorlab.inference.bulk.formats import FORMATS, Line, Row, is_utf8, left_alone

COLUMNS = ["file", "caption", "confidence"]
MARKS = ["unfamiliar", "origin"]
"""Further columns of a new file. One that lacks them can be continued."""


class Written(NamedTuple):
    name: str  # the row's file, or else its id
    text: str
    image: str | None


def place_of(file: Path) -> Path:
    """The same however its folder is spelled. A link to an image is a file of its own."""
    return file.parent.resolve() / file.name


def listed_ids(files: Sequence[Path], listing: Path) -> dict[Path, int | str]:
    """The ids of a COCO or nocaps image list. An evaluation server wants exactly those images."""
    listed = {key_of_image(one.file): one.id for one in read_image_list(listing)}
    keys = {file: key for file in files if (key := key_of_image(file.name)) in listed}
    if doubled := [key for key, uses in Counter(keys.values()).items() if uses > 1]:
        raise InputError(f"More than one file is named like {some_quoted(doubled)} of {listing}.")
    if not keys:
        raise InputError(f"None of the images is listed in {listing}, whose files look like {some_quoted(listed, 1)}.")
    if len(keys) < len(files):
        log.warning("%d images are not in %s, and are left out.", len(files) - len(keys), listing)
    if len(keys) < len(listed):
        lacking = len(listed) - len(keys), len(listed)
        log.warning("%d of the %d listed images are not here; an evaluation server needs them all.", *lacking)
    return {file: listed[key] for file, key in keys.items()}


def _hash_of(image: Path) -> str | None:
    with suppress(OSError), image.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    return None


def _name(row: Row) -> str:
    return str(row["file"] if "file" in row else row["image_id"])


class Results:
    """Making one reads the file and changes nothing. It refuses a file that cannot be continued."""

    def __init__(self, path: Path, ids: Mapping[Path, int | str] | None, overwrite: bool) -> None:
        self.path = path
        self.ids = ids
        self.ending = path.suffix.lower()
        self.submission = self.ending == ".json" and ids is not None
        self.columns = COLUMNS if ids is None else ["image_id", *(["caption"] if self.submission else COLUMNS)]
        self.marks = [] if self.submission else MARKS
        self.format = FORMATS[self.ending](path, self.columns, self.marks)
        self.marked = self.beside("source").is_file()
        self.written = {} if overwrite else {one.name: one for one in self._written()}
        self.cut, self.lines = (None, []) if overwrite else self._read()

    def beside(self, what: str) -> Path:
        return self.path.with_name(f".{self.path.name}.{what}")

    @property
    def rows(self) -> list[Row]:
        return [line.row for line in self.lines if line.row]

    def _written(self) -> Iterator[Written]:
        record = self.beside("pictures")
        if record.is_file():
            for line in record.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a line that was cut short
                    yield Written(*json.loads(line))

    def _read(self) -> tuple[str | None, list[Line]]:
        """A last line that a stop cut short, and the others."""
        texts = self.format.stored()
        cut = texts.pop() if self.marked and texts and self._was_cut(texts) else None
        lines = self.format.parse(texts)
        for row in (line.row for line in lines if line.row):
            if not self.marked and self.ending != ".csv" and (self.submission or set(self.columns) - row.keys()):
                raise left_alone(self.path, "it was not written by this command")
            if "\0" in _name(row) or not (is_utf8(_name(row)) or os.path.lexists(_name(row))):
                raise left_alone(self.path, "it is not UTF-8, as it must be saved to be continued")
        return cut, lines

    def _was_cut(self, texts: Sequence[str]) -> bool:
        """An editor may leave out the last line end too, so that alone does not tell."""
        last = texts[-1]
        if last.endswith(("\n", "\r")) or not last.strip() or (self.ending == ".csv" and len(texts) == 1):
            return False
        whole = [one.text.rstrip("\r\n") for one in self.written.values()]
        if last not in whole and any(text.startswith(last) for text in whole):
            return True
        if self.ending == ".csv" and self.written and not last.startswith('"'):
            return False
        return self.format.is_unfinished(texts)

    def _key(self, row: Row) -> str:
        return str(row["image_id"] if self.submission else place_of(Path(_name(row))))

    def _row(self, file: Path, caption: str, confidence: float, unfamiliar: bool | None = None) -> Row:
        name = str(file)
        key = None if self.ids is None else self.ids[file]
        if self.ending == ".csv":  # no cell may be a formula to a spreadsheet, and a path must stay a path
            name = f"./{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r", " ")) else name
            caption = spreadsheet(caption)
            key = spreadsheet(str(key))
        values: Row = {"image_id": key, "file": name, "caption": caption, "confidence": round(confidence, 4)}
        values |= {"unfamiliar": unfamiliar, "origin": MODEL_LABELLED}
        return {column: values[column] for column in (*self.columns, *self.marks)}

    def _is_as_written(self, line: Line) -> bool:
        written = self.written.get(_name(line.row)) if line.row else None
        return written is not None and written.text.rstrip("\r\n") == line.text.rstrip("\r\n")

    def _has_changed(self, file: Path, row: Row) -> bool:
        """Since its row was written. Of a row without a record, only the files' times can tell."""
        if written := self.written.get(_name(row)):
            return written.image != _hash_of(file)
        if self.marked and self.path.exists() and file.stat().st_mtime > self.path.stat().st_mtime:
            return True
        self._record(Written(_name(row), "", _hash_of(file)))
        return False

    def _record(self, written: Written) -> None:
        append_line(self.beside("pictures"), json.dumps(written).encode() + b"\n")

    def resume(self, files: Iterable[Path]) -> list[Path]:
        """The files to describe: those without a row, and those that changed while their row did not."""
        held: dict[str, list[Line]] = {}
        for line in self.lines:
            if line.row:
                held.setdefault(self._key(line.row), []).append(line)
        left = []
        again = []
        doubtful = []
        for file in files:
            lines = held.pop(self._key(self._row(file, "", 0.0)), [])
            if not lines:
                left.append(file)
            elif not self._has_changed(file, lines[0].row or {}):
                continue
            elif all(map(self._is_as_written, lines)):
                left.append(file)
                again += lines
            else:
                doubtful.append(str(file))
        if left:
            self._refuse_other_encoding()
        self._start_without(again)
        self._tell(again, doubtful, held, left)
        return left

    def _refuse_other_encoding(self) -> None:
        """New rows are UTF-8. A file name need not be: `_read` has found that such a file exists."""
        number = 1
        for line in self.lines:
            if not is_utf8(line.text.replace(_name(line.row), "") if line.row else line.text):
                raise InputError(
                    f"{self.path} is left alone: line {number} is not UTF-8, as the new rows would be. "
                    'Save it as UTF-8 (in Excel, "CSV UTF-8"), and repeat the command.'
                )
            number += max(line.text.count("\n"), 1)

    def _start_without(self, outdated: Sequence[Line]) -> None:
        if self.cut:
            append_line(self.beside("cut"), self.cut.encode(errors="surrogateescape") + b"\n")
        texts = {line.text for line in outdated}
        self.lines = [line for line in self.lines if line.text not in texts]
        if self.cut or outdated or not self.lines or self.beside("journal").exists():
            self.format.save(self.lines)

    def _tell(
        self, again: Sequence[Line], doubtful: Sequence[str], others: Iterable[str], left: Sequence[Path]
    ) -> None:
        if self.cut:
            log.warning(
                "%s ended in the unfinished line %r, which is moved to %s.", self.path, self.cut, self.beside("cut")
            )
        if again:
            log.info("Changed since they were described: %s.", some(_name(line.row or {}) for line in again))
        if doubtful:
            log.warning(
                "%s changed after being described. Their rows in %s may hold your edits, so they stay; "
                "delete a row to have its image described again.",
                some(doubtful),
                self.path,
            )
        if not self.submission and (gone := [file for file in others if not os.path.lexists(file)]):
            log.warning("%s also has rows for images that are not there, such as %s. They stay.", self.path, gone[0])
        if self.rows:
            log.info("%s holds %d captions already; %d images are left.", self.path, len(self.rows), len(left))

    def add(self, file: Path, caption: str, confidence: float, unfamiliar: bool | None) -> None:
        row = self._row(file, caption, confidence, unfamiliar)
        text = self.format.line(row)
        self._record(Written(_name(row), text, _hash_of(file)))
        self.format.append(text)

    def list_unreadable(self, problems: Sequence[str], outputs: Outputs) -> None:
        listing = self.path.with_name(f"{self.path.name}.unreadable.txt")
        try:
            if problems:
                text = "".join(f"{line}\n" for line in problems)
                outputs.write_all({listing: text.encode(errors="backslashreplace")})
                log.warning("%s lists the files that got no caption: %d.", listing, len(problems))
            else:
                outputs.remove(listing)
        except InputError:
            log.warning("%s may be yours, so it is not brought up to date. Delete it to have that done.", listing)


@contextmanager
def open_results(path: Path, ids: Mapping[Path, int | str] | None, source: str, overwrite: bool) -> Iterator[Results]:
    """For one writer. `source` stands for the model and the options: captions of two sources are never mixed."""
    lock = FileLock(path.with_name(f".{path.name}.lock"))
    try:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            locked = lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing to {path}. Wait for it, or name another --out.") from None
    with locked:
        results = Results(path, ids, overwrite)
        stored = results.beside("source").read_bytes().decode(errors="replace") if results.marked else None
        if results.rows and stored != source:
            if stored not in (None, source.partition(" ")[0]):
                raise left_alone(path, "it holds the captions of another model, or other options")
            log.warning("Nothing says which model wrote the rows of %s. They stay as they are.", path)
        if overwrite:
            path.unlink(missing_ok=True)
            results.format.growing.unlink(missing_ok=True)
        if not results.rows:
            results.beside("pictures").unlink(missing_ok=True)
        write_text(results.beside("source"), source)
        with closing(results.format):
            yield results
