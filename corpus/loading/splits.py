"""Giving every data set a training, a validation and a test split."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.examples import SPLITS, Corpus, Example
from mirrorlab.corpus.formats.locate import stem_of

_SHARE = 0.05
_FEWEST = 2
_MOST = 1000


class TooManyCopies(InputError):
    """No split can be carved that keeps the copies of each image together."""


def complete_splits(corpus: Corpus, copies: Sequence[Sequence[Example]] = ()) -> Corpus:
    """Carve each missing split from the training images: 5% of them, at least 2 and at most 1,000.

    The choice depends on the ids, so adding images moves few of the others. Each group of `copies` stays in one split.
    """
    splits = {name: corpus.splits[name] for name in SPLITS if corpus.splits.get(name)}
    if splits and "train" not in splits:
        source = next(iter(splits))
        log.warning("The data has no training split, so its %s split is used for training.", source)
        splits["train"] = splits.pop(source)
    train = splits.get("train", ())
    missing = [name for name in ("test", "val") if name not in splits]
    needed = _FEWEST * (1 + len(missing))
    if len(train) < needed:
        held = f", of which {needed - _FEWEST} are held out for {' and '.join(missing)}" if missing else ""
        raise InputError(
            f"Too few images: {len(train)} usable for training, but at least {needed} are needed{held}. "
            "`mirrorlab data check` lists any that were skipped."
        )
    if missing:
        count = min(_MOST, max(_FEWEST, round(_SHARE * len(train))))
        free = _groups(train, copies)
        taken: set[int] = set()
        for name in missing:
            rows = _carve(name, train, free, count)
            splits[name] = tuple(train[row] for row in sorted(rows))
            taken |= rows
            free = [group for group in free if group[0] not in taken]
        splits["train"] = tuple(example for row, example in enumerate(train) if row not in taken)
        if not all(splits.values()) or len(splits["train"]) < _FEWEST:
            raise TooManyCopies(
                f"Too few different images: so many of the {len(train)} are copies of one another that none can be "
                f"held out for {' and '.join(missing)}."
            )
    return replace(corpus, splits={name: splits[name] for name in SPLITS})


def _groups(train: Sequence[Example], copies: Sequence[Sequence[Example]]) -> list[list[int]]:
    """The rows that may be held out, each with those of its copies. Copies of another split's images may not."""
    rows = {id(example): row for row, example in enumerate(train)}
    groups = [[rows.get(id(example)) for example in group] for group in copies]
    copied = {row for group in groups for row in group}
    within = [cast(list[int], group) for group in groups if None not in group]
    return [*within, *([row] for row in range(len(train)) if row not in copied)]


def _carve(split: str, train: Sequence[Example], groups: Sequence[list[int]], count: int) -> set[int]:
    """Whole groups, until they hold `count` rows. A group of more than a third of the images stays in training."""
    rows: set[int] = set()
    for group in sorted(groups, key=lambda group: min(_rank(split, train[row]) for row in group)):
        if len(rows) < count and 3 * len(group) <= len(train):
            rows.update(group)
    return rows


def _rank(split: str, example: Example) -> list[bytes]:
    """By the bare name first, so that it does not matter how a table spells the folder or the extension."""
    stem = stem_of(example.id)
    keys = (f"{split}:{name}" for name in (stem.rpartition("/")[2], stem, example.id))
    return [hashlib.sha256(key.encode(errors="backslashreplace")).digest() for key in keys]
