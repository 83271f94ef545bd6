"""The file of answers: one JSON object a line. A line goes only when its rater takes it back."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import write_bytes

FORMAT = 1
OPENING = b'{"format":'  # of every line that is written here
Kind = Literal["match", "hype"]
Source = Literal["run", "other", "real"]
CHOICES: dict[Kind, tuple[str, str]] = {"match": ("left", "right"), "hype": ("real", "generated")}


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class System(Frozen):
    """A run whose images were rated. It is known by its `generator`, so its folder may be renamed."""

    name: str
    generator: str


class Study(Frozen):
    kind: Kind
    run: System
    other: System | None = None  # without one, the run meets real images
    examples: str  # fingerprint of the held-out examples
    size: int  # of every image shown, in pixels

    @property
    def key(self) -> tuple[object, ...]:
        """Answers are pooled where this is equal."""
        return self.kind, self.run.generator, self.other and self.other.generator, self.examples, self.size

    @property
    def rival(self) -> Source:
        return "other" if self.other else "real"


class Answer(Frozen):
    format: int = FORMAT
    time: str
    rater: str
    study: Study
    example: str
    text: str  # what the generated images were drawn from
    shown: tuple[Source, ...]  # left to right
    choice: str

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for one rater's answers to one question."""
        return self.study.key, self.rater, self.example

    @model_validator(mode="after")
    def _fits_its_study(self) -> Self:
        kind = self.study.kind
        sources = {"run", self.study.rival}
        if len(set(self.shown) & sources) != len(self.shown) or len(self.shown) != (2 if kind == "match" else 1):
            raise ValueError(f"a {kind} study does not show {list(self.shown)}")
        if self.choice not in CHOICES[kind]:
            raise ValueError(f"the choice must be {' or '.join(CHOICES[kind])}")
        return self


def generator_of(run: Path) -> str | None:
    """The fingerprint of a run's generator; it changes when the run is trained further."""
    weights = run / "components" / "generator.safetensors"
    if not weights.is_file():
        return None
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _lock(path: Path) -> FileLock:
    return FileLock(path.with_name(f".{path.name}.lock"))


def remove_answer(path: Path, answer: Answer) -> None:
    """With any repeats of it. All other lines stay as they are."""
    with _lock(path):
        lines = path.read_bytes().splitlines(keepends=True)
        kept = (line for line in lines if not ((other := _parsed(line.strip())) and other.key == answer.key))
        write_bytes(path, b"".join(kept))


def append_answer(path: Path, answer: Answer) -> None:
    """The answer is on the disk when this returns. A line that a crash cut short is closed first, and kept."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _lock(path), path.open("ab+") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        torn = file.read(1) not in (b"", b"\n")
        file.write(b"\n" * torn + answer.model_dump_json().encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


@lru_cache(maxsize=1 << 15)  # a server reads the whole file again for every question
def _parsed(line: bytes) -> Answer | None:
    """None for a line that is no JSON. An error completes a sentence about the line."""
    try:
        stored = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        if line.rstrip().endswith(b"}"):
            raise InputError("is not UTF-8. Save the file as UTF-8.") from None
        return None
    except (ValueError, RecursionError):
        return None
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError("is not an answer written by `mirrorlab serve`.")
    if version > FORMAT:
        raise InputError(f"has ratings format {version}; this mirrorlab reads up to {FORMAT}. Upgrade it.")
    try:
        return Answer.model_validate(stored)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise InputError(f"is damaged: {' '.join([*map(str, error['loc']), error['msg'].lower()])}.") from None


def read_answers(path: Path) -> list[Answer]:
    """Each rater's first answer to each question, so files may be joined. No file, no answers."""
    if not path.exists():
        return []
    data = path.read_bytes()
    if OPENING[1:-1] not in data and not OPENING.startswith(data.strip(b"\0\r\n ")):
        raise InputError(
            f"{path} holds no answers written by `mirrorlab serve`, or is no longer UTF-8. It is left alone."
        )
    first: dict[object, Answer] = {}
    for number, line in enumerate(data.splitlines(), 1):
        try:
            answer = _parsed(line)
        except InputError as error:
            raise InputError(f"Line {number} of {path} {error}") from None
        if answer:
            first.setdefault(answer.key, answer)
        elif line.strip():
            log.warning("Line %d of %s is incomplete, and is left out.", number, path)
    return list(first.values())
