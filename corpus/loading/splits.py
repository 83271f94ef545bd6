"""Giving every data set a training, a validation and a test split."""

import hashlib
from dataclasses import replace

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.examples import SPLITS, Corpus, Example
from mirrorlab.corpus.formats.locate import stem_of

_SHARE = 0.05
_FEWEST = 2
_MOST = 1000


def complete_splits(corpus: Corpus) -> Corpus:
    """Carve each missing split from the training images: 5% of them, at least 2 and at most 1,000.

    The choice depends on the ids alone, so adding images moves few of the others.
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
        taken: set[int] = set()
        for name in missing:
            free = (row for row in range(len(train)) if row not in taken)
            rows = sorted(sorted(free, key=lambda row: _rank(name, train[row]))[:count])
            splits[name] = tuple(train[row] for row in rows)
            taken.update(rows)
        splits["train"] = tuple(example for row, example in enumerate(train) if row not in taken)
    return replace(corpus, splits={name: splits[name] for name in SPLITS})


def _rank(split: str, example: Example) -> list[bytes]:
    """By the bare name first, so that it does not matter how a table spells the folder or the extension."""
    stem = stem_of(example.id)
    keys = (f"{split}:{name}" for name in (stem.rpartition("/")[2], stem, example.id))
    return [hashlib.sha256(key.encode(errors="backslashreplace")).digest() for key in keys]
