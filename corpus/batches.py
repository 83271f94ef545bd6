"""Images and captions as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from mirrorlab.common.files import prefetch_rows, read_rows
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.framing import RandomCrops
from mirrorlab.corpus.vocabulary import PAD, UNKNOWN, Vocabulary, has_words

_SIDES = """left right leftmost rightmost 左 右 왼쪽 오른쪽 links rechts gauche droite
    izquierda derecha sinistra destra esquerda direita слева справа"""
SIDES = frozenset(_SIDES.split())
"""Words that a mirror image would contradict."""


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host. A plain copy would wait until a GPU has finished all earlier work, and leave it idle after."""
    pinned = tensor.pin_memory() if device.type == "cuda" else tensor
    return pinned.to(device, non_blocking=device.type != "mps")  # MPS would read the tensor after it is freed


@dataclass(frozen=True)
class Text:
    ids: Tensor  # [B, T], padded; no start or end token
    words: Sequence[Sequence[str]]  # the same as strings, unknown words included
    whole: Tensor  # [B]; False where the caption was cut short

    @property
    def mask(self) -> Tensor:
        """[B, T]; True at words."""
        return self.ids != PAD

    def __getitem__(self, rows: slice) -> "Text":
        return Text(self.ids[rows], self.words[rows], self.whole[rows])

    def at(self, rows: Sequence[int]) -> "Text":
        return Text(self.ids[list(rows)], [self.words[row] for row in rows], self.whole[list(rows)])

    def repeated(self, times: int) -> "Text":
        """All of the captions, and then all again."""
        return Text(self.ids.repeat(times, 1), [*self.words] * times, self.whole.repeat(times))

    def padded(self, length: int) -> "Text":
        return Text(F.pad(self.ids, (0, length - self.ids.shape[1]), value=PAD), self.words, self.whole)

    @classmethod
    def encode(cls, captions: Sequence[str], vocabulary: Vocabulary, max_words: int, device: torch.device) -> Self:
        encoded = [vocabulary.encode(caption, max_words) for caption in captions]
        rows = [entry.ids or [UNKNOWN] for entry in encoded]
        longest = max(map(len, rows))
        return cls(
            to_device(torch.tensor([[*row, *[PAD] * (longest - len(row))] for row in rows]), device),
            [entry.words or ["?"] for entry in encoded],
            to_device(torch.tensor([not entry.dropped for entry in encoded]), device),
        )


def to_tensor(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    """uint8 [B, H, W, 3] to float [B, 3, H, W] in [-1, 1], the range of every network here."""
    return to_device(torch.tensor(pixels), device).permute(0, 3, 1, 2).float() / 127.5 - 1


def to_pixels(images: Tensor) -> NDArray[np.uint8]:
    return ((images + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


@dataclass(frozen=True)
class Batch:
    rows: NDArray[np.int64]  # [B], positions in the split
    images: Tensor  # [B, 3, H, W]
    text: Text
    # [B, N], against the N examples of all processes. True where two different ones share a class or a caption
    # (with its dialog, if any), and so are no negatives.
    alike: Tensor
    mirrored: Tensor | None = None  # [B]; which images a GAN's augmentation has flipped


@dataclass(frozen=True)
class Pairs:
    """One split, ready to be cut into batches."""

    examples: Sequence[Example]
    pixels: NDArray[np.uint8]  # [N, H, W, 3]
    vocabulary: Vocabulary
    max_words: int
    device: torch.device
    crops: RandomCrops | None = None  # of the same images; batches then hold these in place of `pixels`

    def __len__(self) -> int:
        return len(self.examples)

    @cached_property
    def has_classes(self) -> bool:
        """A label that all examples share tells nothing about them, and would leave a batch without negatives."""
        return len({example.label for example in self.examples}) > 1

    def spread(self, count: int) -> NDArray[np.int64]:
        """At most `count` rows from all over the split, which may be sorted by class."""
        return np.linspace(0, len(self) - 1, min(count, len(self))).round().astype(np.int64)

    def without_images(self) -> "Pairs":
        """Its batches hold images of no pixels, so that none are read or sent to the device."""
        return replace(self, pixels=np.empty((len(self), 0, 0, 3), np.uint8))

    def pixels_at(
        self, rows: NDArray[np.int64], rng: np.random.Generator, part: slice = slice(None)
    ) -> NDArray[np.uint8]:
        """Of one process's `part` of the rows. An image's crop does not depend on how many processes there are."""
        if self.crops is None:
            return read_rows(self.pixels, rows[part])
        return self.crops.cut(rows[part], self.crops.corners(rows, rng)[part])

    def prefetch(self, rows: NDArray[np.int64]) -> None:
        if self.crops is None:
            prefetch_rows(self.pixels, rows)

    def batch(self, rows: NDArray[np.int64], rng: np.random.Generator, part: slice = slice(None)) -> Batch:
        """These images, each with one of its captions; or one process's `part` of them."""
        examples = [self.examples[row] for row in rows]
        worded = [[*filter(has_words, example.captions)] for example in examples]
        captions = [choices[rng.integers(len(choices))] for choices in worded]
        classes = [example.label if self.has_classes else None for example in examples]
        labels = np.array([f"#{r}" if name is None else f"={name}" for r, name in zip(rows, classes, strict=True)])
        said = np.array([text + one.extras.conversation for text, one in zip(captions, examples, strict=True)])
        alike = ((labels[:, None] == labels) | (said[:, None] == said)) & ~np.eye(len(rows), dtype=bool)
        return Batch(
            rows[part],
            to_tensor(self.pixels_at(rows, rng, part), self.device),
            Text.encode(captions, self.vocabulary, self.max_words, self.device)[part],
            to_device(torch.tensor(alike[part]), self.device),
        )
