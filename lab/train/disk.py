"""How much disk a job takes: its caches, and its run's folder."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.loading.cache import UNCROPPED, is_cached, picture_bytes, require_room
from mirrorlab.runs.components import Components
from mirrorlab.settings import RunSettings
from mirrorlab.shared_encoders.image.cache import feature_bytes
from mirrorlab.stages import Stage
from mirrorlab.stages.context import VALIDATION_PICTURES, Bench
from mirrorlab.training.checkpoints import KEPT

Copy = tuple[Sequence[Example], int, str]
"""Pictures as they lie in the cache: which, at what size, and how framed."""

COPIES_IN_A_CHECKPOINT = 5  # of a weight: itself, its average, its best, and Adam's two moments


def size_in_words(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def _captioner_framing(settings: RunSettings, scenes: bool) -> str:
    return settings.framing if scenes else settings.caption_framing


def picture_copies(settings: RunSettings, stages: Sequence[Stage], corpus: Corpus, scenes: bool) -> Iterator[Copy]:
    names, augment = {stage.name for stage in stages}, settings.t2i.augment
    framings: set[str] = {settings.framing}
    if names & {"caption", "scst"}:
        framings.add(_captioner_framing(settings, scenes))
    for framing in sorted(framings):
        yield from ((examples, settings.size, framing) for examples in corpus.splits.values())
    crops: set[tuple[float, str]] = set()
    if "encoders" in names and settings.encoders.crop > 1:
        crops.add((settings.encoders.crop, UNCROPPED))
    if names & {"sketch", "t2i"} and augment.crop > 1:
        crops.add((augment.crop, UNCROPPED if augment.crop_from == "whole" else "centre"))
    for crop, framing in sorted(crops):
        yield corpus.splits["train"], round(settings.size * crop), framing


def features_bytes(components: Components, stages: Sequence[Stage], corpus: Corpus, scenes: bool) -> int:
    """Of the training pictures, and of those that are validated."""
    settings, names, trunk = components.run.settings, {stage.name for stage in stages}, components.built("trunk")
    train, val, pictures = len(corpus.splits["train"]), len(corpus.splits["val"]), 0
    encoders_cache = "encoders" in names and trunk.frozen and not settings.encoders.augments
    if "encoders" in names and trunk.frozen:
        pictures += min(val, VALIDATION_PICTURES) + train * encoders_cache
    if "caption" in names and not settings.trunk.tune and not CAPTIONERS[settings.caption.model].reads_pictures:
        shares = encoders_cache and _captioner_framing(settings, scenes) == settings.framing
        pictures += min(val, settings.caption.validation_pictures) + train * (not shares)
    return pictures * feature_bytes(trunk)


def run_bytes(components: Components, stages: Sequence[Stage]) -> int:
    """At most: the weights, the checkpoints that are kept, and the one being written."""
    tensors = (tensor for stage in stages for name in stage.makes for tensor in components.built(name).parameters())
    return sum(tensor.nbytes for tensor in tensors) * (1 + (KEPT + 1) * COPIES_IN_A_CHECKPOINT)


def check_room(bench: Bench, stages: Sequence[Stage]) -> None:
    """Pictures must fit, and are decoded before any features take their room. Features can also be left uncached."""
    copies = picture_copies(bench.settings, stages, bench.data.corpus, bench.data.is_scenes)
    hides_pairs = bench.settings.unpaired.kept < 1  # then the cache holds the training pictures in two parts
    require_room(sum(picture_bytes(*copy) for copy in copies if not (hides_pairs or is_cached(*copy))))
    run = bench.components.run
    fresh = [stage for stage in stages if not run.checkpoints(stage.name).paths()]
    _require_room_in(run.path, run_bytes(bench.components, fresh))


def _require_room_in(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"The weights and checkpoints need up to {size_in_words(needed)} in {folder}, which has "
            f"{size_in_words(free)} free. Make room, or name another folder with --out."
        )
