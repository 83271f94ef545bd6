"""Pictures without captions and captions without pictures: the pairs that a run hides, and users' own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.io.files import key_of
from mirrorlab.corpus.io.images import find_pictures
from mirrorlab.corpus.io.sources import PictureFile
from mirrorlab.corpus.io.text import read_text
from mirrorlab.corpus.loading.cache import stamps_of
from mirrorlab.corpus.vocabulary import has_words
from mirrorlab.runs.data import decode, warn_of
from mirrorlab.stages.context import Bench


@dataclass(frozen=True)
class Unpaired:
    """Nothing here tells which caption went with which picture: pictures have no label, and captions are sorted."""

    pictures: Sequence[Example]
    captions: Sequence[str]
    fingerprint: str  # of the user's own


def _own_pictures(bench: Bench, folder: Path) -> tuple[Sequence[Example], str]:
    """The readable ones that are not in the data, and their fingerprint."""
    if not folder.is_dir():
        raise InputError(f"unpaired.pictures must name a folder, and {folder} is none.")
    files = [PictureFile(path) for path in find_pictures(folder)]
    known = {stamp for split in bench.data.corpus.splits.values() for stamp in stamps_of([e.picture for e in split])}
    new = [file for file, stamp in zip(files, stamps_of(files), strict=True) if stamp not in known]
    if not new:
        raise InputError(f"{folder} holds no picture{' that the data lacks' if files else ''}.")
    if len(new) < len(files):
        log.warning("%d pictures in %s are also in the data, and are left out.", len(files) - len(new), folder)
    examples = [Example(file.path.relative_to(folder).as_posix(), file, ()) for file in new]
    prepared = decode(Corpus("unpaired", {"train": examples}), bench.settings.size, bench.quiet)
    warn_of(prepared.corpus.problems)
    return prepared.corpus.splits["train"], prepared.fingerprint


def _own_captions(bench: Bench, file: Path) -> list[str]:
    vocabulary, limit = bench.components.run.vocabulary, bench.settings.text.max_words
    lines = [line.strip() for line in read_text(file).splitlines() if has_words(line)]
    encoded = [vocabulary.encode(line, limit) for line in lines]
    usable = [line for line, one in zip(lines, encoded, strict=True) if set(one.words) - set(one.unknown)]
    if not usable:
        raise InputError(f"{file} holds no caption{' with a word that the training captions have' if lines else ''}.")
    if len(usable) < len(lines):
        log.warning("%d captions in %s have no known word, and are left out.", len(lines) - len(usable), file)
    return usable


def gather(bench: Bench) -> Unpaired:
    settings, train = bench.settings.unpaired, bench.data.corpus.splits["train"]
    hidden = [train[row] for row in np.setdiff1d(np.arange(len(train)), bench.paired_rows)]
    pictures, stamp = ((), "") if settings.pictures is None else _own_pictures(bench, Path(settings.pictures))
    captions = [] if settings.captions is None else _own_captions(bench, Path(settings.captions))
    return Unpaired(
        [*(replace(example, captions=(), label=None) for example in hidden), *pictures],
        sorted([*(caption for example in hidden for caption in example.captions if has_words(caption)), *captions]),
        key_of(stamp, sorted(captions)),
    )


def check_unpaired(bench: Bench) -> None:
    """There is something to learn from, and it is what the run began with."""
    mutual, run = bench.settings.mutual, bench.components.run
    if not (mutual.pictures or mutual.captions):
        return
    found = gather(bench)
    if (mutual.pictures and not found.pictures) or (mutual.captions and not found.captions):
        raise InputError("unpaired.kept hides none of so few pairs. Lower it.")
    if (run.stage("sketch") or run.stage("t2i")) and run.index.unpaired != found.fingerprint:
        raise InputError(
            f"The unpaired pictures or captions have changed since {run.path} began to learn from them. Put them "
            f"back, or name a new folder with --out and add --start-from {run.path}."
        )
    run.index.unpaired = found.fingerprint
