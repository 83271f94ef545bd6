"""What a frozen network has made of each caption, so that it reads none twice."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Self

from torch import Tensor

Words = tuple[str, ...]
MOST_BYTES = 2**31  # about 90,000 captions of 14 words, at MiniLM's width


class Readings:
    """Past `most_bytes`, it forgets the captions that were longest unused. Copies of an encoder share it."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.most_bytes = most_bytes
        self.held_bytes = 0
        self._held: OrderedDict[Words, Tensor] = OrderedDict()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def of(
        self, captions: Sequence[Words], read: Callable[[Sequence[Words]], Sequence[Tensor]], together: int
    ) -> list[Tensor]:
        """`read` gets those that are new, so many `together`."""
        new = [caption for caption in dict.fromkeys(captions) if caption not in self._held]
        for start in range(0, len(new), together):
            some = new[start : start + together]
            for caption, reading in zip(some, read(some), strict=True):
                self._held[caption] = reading
                self.held_bytes += reading.nbytes
        for caption in captions:
            self._held.move_to_end(caption)
        readings = [self._held[caption] for caption in captions]
        while self.held_bytes > self.most_bytes:
            self.held_bytes -= self._held.popitem(last=False)[1].nbytes
        return readings
