"""How much disk a job takes: its caches, and its run's folder."""

import shutil
from collections.abc import Iterator, Sequence

from mirrorlab.caption.models import CAPTIONERS
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.loading.cache import UNCROPPED, image_bytes, is_cached, require_room
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import VALIDATION_IMAGES, StageContext
from mirrorlab.runs.data import side_before_cropping
from mirrorlab.runs.settings import ADVERSARIAL_STAGES, RunSettings
from mirrorlab.shared_encoders.image.cache import feature_bytes
from mirrorlab.train.stages.graph import Stage
from mirrorlab.training.checkpoints import KEPT

Copy = tuple[Sequence[Example], int, str]
"""Images as they lie in the cache: which, at what size, and how framed."""

COPIES_IN_A_CHECKPOINT = 5  # of a weight: itself, its average, its best, and Adam's two moments


def size_in_words(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def _captioner_framing(settings: RunSettings, scenes: bool) -> str:
    return settings.framing if scenes else settings.caption_framing


def image_copies(settings: RunSettings, stages: Sequence[Stage], corpus: Corpus, scenes: bool) -> Iterator[Copy]:
    names = {stage.name for stage in stages}
    augment = settings.t2i.augment
    framings: set[str] = {settings.framing}
    if names & {"caption", "scst", "discriminative"}:
        framings.add(_captioner_framing(settings, scenes))
    for framing in sorted(framings):
        yield from ((examples, settings.size, framing) for examples in corpus.splits.values())
    crops: set[tuple[int, str]] = set()
    if "encoders" in names and settings.encoders.crop > 1:
        crops.add((round(settings.size * settings.encoders.crop), UNCROPPED))
    if names & {*ADVERSARIAL_STAGES} and augment.crop > 1:
        crops.add((side_before_cropping(settings, corpus), UNCROPPED if augment.crop_from == "whole" else "centre"))
    for side, framing in sorted(crops - {(settings.size, settings.framing)}):
        yield corpus.splits["train"], side, framing


def features_bytes(components: Components, stages: Sequence[Stage], corpus: Corpus, scenes: bool) -> int:
    """Of the training images, and of those that are validated."""
    settings = components.run.settings
    names = {stage.name for stage in stages}
    backbone = components.built("trunk")
    train = len(corpus.splits["train"])
    val = len(corpus.splits["val"])
    images = 0
    encoders_cache = "encoders" in names and backbone.frozen and not settings.encoders.augments
    if "encoders" in names and backbone.frozen:
        images += min(val, VALIDATION_IMAGES) + train * encoders_cache
    if "caption" in names and not settings.trunk.tune and not CAPTIONERS[settings.caption.model].reads_images:
        shares = encoders_cache and _captioner_framing(settings, scenes) == settings.framing
        images += min(val, settings.caption.validation_pictures) + train * (not shares)
    return images * feature_bytes(backbone)


def run_bytes(components: Components, stages: Sequence[Stage]) -> int:
    """At most: the weights, the checkpoints that are kept, and the one being written."""
    tensors = (tensor for stage in stages for name in stage.makes for tensor in components.built(name).parameters())
    return sum(tensor.nbytes for tensor in tensors) * (1 + (KEPT + 1) * COPIES_IN_A_CHECKPOINT)


def check_room(context: StageContext, stages: Sequence[Stage]) -> None:
    """Images must fit, and are decoded before any features take their room. Features can also be left uncached."""
    copies = image_copies(context.settings, stages, context.data.corpus, context.data.is_scenes)
    hides_pairs = context.settings.unpaired.kept < 1  # then the cache holds the training images in two parts
    require_room(sum(image_bytes(*copy) for copy in copies if not (hides_pairs or is_cached(*copy))))
    run = context.components.run
    fresh = [stage for stage in stages if not run.checkpoints(stage.name).paths()]
    needed = run_bytes(context.components, fresh)
    free = shutil.disk_usage(run.path).free
    if needed > free:
        raise InputError(
            f"The weights and checkpoints need up to {size_in_words(needed)} in {run.path}, which has "
            f"{size_in_words(free)} free. Make room, or name another folder with --out."
        )
