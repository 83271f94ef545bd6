"""In how many images' references each n-gram occurs, which gives CIDEr its weights."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import key_of
from mirrorlab.common.outputs import Outputs
from mirrorlab.eval.captions.ngrams import ORDERS, NGrams

_FORMAT = "mirrorlab-document-frequencies"


@dataclass(frozen=True)
class DocumentFrequencies:
    """In how many of `pictures` images' references each n-gram occurs.

    N-grams seen once are left out: they weigh the same as unseen ones.
    """

    counts: Mapping[str, int]
    pictures: int
    tokenizer: str

    @cached_property
    def key(self) -> str:
        return key_of(self.pictures, self.counts)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """A file that mirrorlab did not write is replaced only with `overwrite`."""
        Outputs(overwrite=overwrite, option="`path`").write_all({Path(path): self.as_json().encode()})

    def as_json(self) -> str:
        header = {"format": _FORMAT, "version": 1, "pictures": self.pictures, "tokenizer": self.tokenizer}
        return json.dumps({**header, "counts": self.counts})

    @classmethod
    def load(cls, path: str | Path) -> "DocumentFrequencies":
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError(saved["format"])
            version = saved["version"]
            if version == 1:
                counts = {gram: int(count) for gram, count in saved["counts"].items()}
                if saved["pictures"] < max(counts.values(), default=1):
                    raise ValueError("more occurrences than images")
                return cls(counts, int(saved["pictures"]), str(saved["tokenizer"]))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a file of document frequencies; --save-frequencies writes one.") from error
        raise InputError(f"{path} has format version {version}; upgrade mirrorlab to read it.")


def frequencies_of(grams: NGrams, tokenizer: str) -> DocumentFrequencies:
    counts: dict[str, int] = {}
    for n in range(1, ORDERS + 1):
        pairs = zip(grams.spelled(n), grams.images_with(n).tolist(), strict=True)
        counts.update((gram, count) for gram, count in pairs if count > 1)
    return DocumentFrequencies(counts, grams.images, tokenizer)
