"""Word vectors in GloVe's text format, which word2vec's and fastText's text files share but for a first line."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.io.images import open_binary

_LAYOUT = "a word and its numbers, separated by spaces, in UTF-8 text; unpack an archive first"


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


class Glove:
    """Read through once, to find where each word's line starts. Of doubled words the first counts."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.width = 0
        self._lines = dict[bytes, tuple[int, int]]()
        offset = 0
        with open_binary(path) as file:
            for number, line in enumerate(file, 1):
                start = offset
                offset = offset + len(line)
                fields = line.removeprefix(b"\xef\xbb\xbf").split(maxsplit=2 if self.width else -1)
                if not self.width:
                    if not fields or (len(fields) == 2 and all(map(bytes.isdigit, fields))):
                        continue
                    if len(fields) < 2 or not all(map(_is_number, fields[1:])):
                        raise InputError(f"{path}, line {number}: expected {_LAYOUT}.")
                    self.width = len(fields) - 1
                if len(fields) > 1 and (_is_number(fields[1]) or len(line.split()) <= self.width + 1):
                    self._lines.setdefault(fields[0], (number, start))  # the largest file has "words" with spaces too
        if not self._lines:
            raise InputError(f"{path} holds no word vectors.")

    def vector(self, word: str) -> NDArray[np.float32] | None:
        forms = [form for form in (word.encode(), word.capitalize().encode()) if form in self._lines]
        if not forms:
            return None
        number, start = self._lines[forms[0]]
        with open_binary(self.path) as file:
            file.seek(start)
            fields = file.readline().split()[1:]
        values = np.array([float(field) if _is_number(field) else np.nan for field in fields], np.float32)
        if len(values) != self.width or not np.isfinite(values).all():
            raise InputError(f"{self.path}, line {number}: {word!r} does not have {self.width} finite numbers.")
        return values
