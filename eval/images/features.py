"""One streamed pass of images, or captions, through a network."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.eval.images.cache import Store
from mirrorlab.eval.images.pixels import ImageInput, as_rgb, content_key, each_image
from mirrorlab.training.distributed import distributed_map

T = TypeVar("T")
ACCELERATOR_BATCH = 64
TEXT_BATCH = 64
NOTICE_SECONDS = 30


@dataclass(frozen=True)
class FeatureExtractor:
    """`prepare` turns an RGB image into [3, S, S]; `forward` turns a batch into vectors and, if any, logits.

    `prepare` is called from several threads at once.
    Cached features are keyed by `protocol`, so it must change whenever the function does.
    """

    name: str
    protocol: Mapping[str, Any]
    prepare: Callable[[Image.Image], Tensor]
    forward: Callable[[Tensor], tuple[Tensor, Tensor | None]]
    device: torch.device
    has_logits: bool = False
    cpu_batch: int = 16
    texts: Callable[[list[str]], Tensor] | None = None
    """For a network that also reads captions: their vectors, in the space of the images'."""
    cacheable: bool = True
    """False where `protocol` does not identify the weights."""
    passes: tuple["FeatureExtractor", "FeatureExtractor"] | None = None
    """Where vectors and logits come from differently prepared images: a network for each alone."""

    @property
    def for_vectors(self) -> "FeatureExtractor":
        return self.passes[0] if self.passes else self

    @property
    def for_logits(self) -> "FeatureExtractor":
        return self.passes[1] if self.passes else self

    @property
    def key(self) -> str:
        """Equal for networks that give the same features."""
        return key_of(self.name, dict(self.protocol), self.passes is not None)


def in_two_passes(for_vectors: FeatureExtractor, for_logits: FeatureExtractor) -> FeatureExtractor:
    """The vectors of one network, with the logits of another."""

    def prepare(image: Image.Image) -> Tensor:
        return torch.cat([for_vectors.prepare(image), for_logits.prepare(image)])

    def forward(pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        return for_vectors.forward(pixels[:, :3])[0], for_logits.forward(pixels[:, 3:])[1]

    return replace(for_vectors, prepare=prepare, forward=forward, passes=(for_vectors, for_logits))


@dataclass(frozen=True)
class ExtractedFeatures:
    """`vectors` is [N, D] and `logits` [N, C], both float32, in the order of the images."""

    vectors: np.ndarray
    logits: np.ndarray | None = None


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def with_progress(items: Iterable[T], label: str, unit: str = "images") -> Iterator[T]:
    """Pass the items on, with a notice now and then if they take long."""
    last = time.monotonic()
    for count, item in enumerate(items):
        if time.monotonic() - last > NOTICE_SECONDS:
            log.info("%s: %s %s so far", label, f"{count:,}", unit, extra={"progress": True})
            last = time.monotonic()
        yield item


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No gradients, and float32 even inside a caller's autocast or where cuDNN would round to TF32."""
    with torch.inference_mode(), torch.autocast("cuda" if device.type == "cuda" else "cpu", enabled=False):
        if device.type == "cuda":
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield
        else:
            yield


def extract(network: FeatureExtractor, pictures: Iterable[ImageInput], *, cache: bool = False) -> ExtractedFeatures:
    """Only one batch of images is in memory at a time. With `cache`, an image seen before is not run again."""
    size = network.cpu_batch if network.device.type == "cpu" else ACCELERATOR_BATCH
    vectors = bytearray()
    logits = bytearray()
    count = 0
    with Store(network.key if cache else None) as store, ThreadPoolExecutor(8) as readers:

        def records_of(batch: list[Path | Image.Image]) -> list[bytes]:
            keys = [content_key(item) if cache else bytes([place]) for place, item in enumerate(batch)]
            records = store.find(keys)
            if new := {key: item for key, item in zip(keys, batch, strict=True) if key not in records}:
                fresh = dict(zip(new, _run(network, list(new.values()), readers), strict=True))
                store.keep(fresh)
                records |= fresh
            return [records[key] for key in keys]

        for records in distributed_map(records_of, batches(with_progress(each_image(pictures), network.name), size)):
            for record in records:
                end = 4 + int.from_bytes(record[:4], "little")
                vectors += record[4:end]
                logits += record[end:]
            count += len(records)
    if not count:
        raise InputError("There are no images to score.")
    return ExtractedFeatures(_rows(vectors, count), _rows(logits, count) if logits else None)


def _run(network: FeatureExtractor, images: Sequence[Path | Image.Image], readers: ThreadPoolExecutor) -> list[bytes]:
    """A record per image: the vector's length in bytes, the vector, the logits."""
    pixels = torch.stack(list(readers.map(lambda image: network.prepare(as_rgb(image)), images)))
    with full_precision(network.device):
        vectors, logits = network.forward(pixels.to(network.device))
        rows = (vectors if logits is None else torch.cat([vectors, logits], dim=1)).float().cpu().numpy()
    if not np.isfinite(rows).all():
        raise InputError(f"{network.name} gave values that are not finite; its weights are probably damaged.")
    length = (4 * vectors.shape[1]).to_bytes(4, "little")
    return [length + row.tobytes() for row in rows]


def _rows(data: bytearray, count: int) -> np.ndarray:
    return np.frombuffer(data, np.float32).reshape(count, -1)


def embed_texts(
    encode: Callable[[list[str]], torch.Tensor],
    captions: Sequence[str],
    device: torch.device,
    cache_as: object | None = None,
) -> np.ndarray:
    """[N, D]. Each distinct caption is encoded once, among others of its length."""
    if not len(captions):
        raise InputError("There are no captions to score.")
    keys = {text: hashlib.sha256(text.encode("utf-8", "replace")).digest()[:16] for text in captions}
    with Store(cache_as) as store, full_precision(device):
        records = store.find(keys.values())
        new = sorted((text for text in keys if keys[text] not in records), key=len)
        for batch in batches(with_progress(new, "Embedding", "captions"), TEXT_BATCH):
            rows = encode(batch).float().cpu().numpy()
            fresh = {keys[text]: row.tobytes() for text, row in zip(batch, rows, strict=True)}
            store.keep(fresh)
            records |= fresh
    return _rows(bytearray().join(records[keys[text]] for text in captions), len(captions))


def caption_vectors(network: FeatureExtractor, captions: Sequence[str], prompt: str = "") -> np.ndarray:
    """[N, D], in the space of the network's image vectors."""
    if network.texts is None:
        raise InputError(f"The network {network.name} does not read captions.")
    texts = [prompt + caption for caption in captions]
    return embed_texts(network.texts, texts, network.device, ["captions", network.key] if network.cacheable else None)
