"""A dry run: a few steps of each stage on a little of the data, and what the whole job would need."""

import math
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from mirrorlab.common.errors import InputError
from mirrorlab.common.files import cache_dir
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.corpus.io.sources import refuse_almost_black
from mirrorlab.corpus.loading.cache import image_bytes
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import Data, data_of, decode, read_splits, training_texts
from mirrorlab.runs.folder import INDEX, DataRecord, Index, Run
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.shared_encoders.image.cache import live_features
from mirrorlab.shared_encoders.pretrained import Pretrained
from mirrorlab.shared_encoders.text.subword import Subword
from mirrorlab.train import disk
from mirrorlab.train.conflicts import refuse_conflicts
from mirrorlab.train.create import learn_words
from mirrorlab.train.lengths import most_steps
from mirrorlab.train.memory import build_within_memory, memory_of, total_memory
from mirrorlab.train.missing_gradients import learners, untaught_networks, untaught_weights
from mirrorlab.train.preflight import check_batch, device_and_precision, explaining_memory
from mirrorlab.train.request import Request
from mirrorlab.train.resume import fitted_to_data
from mirrorlab.train.stages.graph import Stage, stages_for
from mirrorlab.training.kernels import winograd
from mirrorlab.training.progress import clock_time
from mirrorlab.training.randomness import steps_per_epoch
from mirrorlab.training.trainer import Trainer, under

UNTIMED = 2
TIMED = 3
MOST_STEPS = 24
JUDGES = "Inception-v3, DINOv2-small, MiniLM and, for photographs, SigLIP: up to about 1.1 GB"


def dry_run_report(request: Request, out: Path, stage: str | None, device: torch.device) -> Iterator[str]:
    """Lines for the user. Nothing is written to `out`; pretrained networks that training needs are fetched."""
    earlier = Run.open(out) if (out / INDEX).is_file() else None
    recipe, preset, settings = request.resolve(earlier)
    if earlier:
        refuse_conflicts(earlier, settings)
    corpus = read_splits(data_of(earlier, request.data) if earlier else request.data, settings)
    if earlier is None:
        request.say_size(settings)
        refuse_almost_black([example.image for example in corpus.splits["train"]])
        settings = fitted_to_data(request, preset, settings, corpus)
    stages = stages_for(settings, None if stage is None else [stage])
    count = len(corpus.splits["train"])
    words = learn_words(Vocabulary(()), training_texts(corpus), settings.text).words
    yield f"{recipe}, {preset}, {settings.size} px, on {device}: {count:,} training images, {len(words):,} words"
    yield device_and_precision(device, stages)
    with trial_context(recipe, preset, settings, corpus, stages, device) as context:
        total = 0.0
        for one in stages:
            check_batch(context, one, count)
        for one in stages:
            with explaining_memory(one, device):
                trial = try_stage(context, one)
            if trial is None:
                yield f"{one.name}: nothing to train"
                continue
            seconds = trial.seconds
            steps = one.settings.steps or settings.steps
            if steps is None:
                steps = most_steps(one.settings, steps_per_epoch(count, one.settings.batch * one.settings.accumulate))
                if settings.minutes is not None:
                    share = one.share / sum(other.share for other in stages)
                    steps = min(steps, math.ceil(60 * settings.minutes * share / seconds))
            total += steps * seconds
            yield f"{one.name}: {seconds:.3f} s a step; about {steps:,} steps, {clock_time(steps * seconds)}"
            yield f"  a batch of {one.settings.batch} needs {disk.size_in_words(trial.memory)} beside the networks"
            if trial.idle:
                yield f"  {len(trial.idle)} weight tensors got no gradient, such as {trial.idle[0]}"
        if settings.task == "caption" and settings.trunk.fixed:
            total_images = sum(map(len, corpus.splits.values()))
            yield f"Features, unless cached: about {clock_time(total_images * _seconds_an_image(context))}"
        yield f"Time: about {clock_time(total)} of training"
        yield f"Memory: {peak_memory(device)}"
        yield from _disk(context, stages, corpus)
        yield f"Downloads, unless cached: {', '.join(_downloads(context, stages)) or 'none'}"


@contextmanager
def trial_context(
    recipe: str, preset: str, settings: RunSettings, corpus: Corpus, stages: Sequence[Stage], device: torch.device
) -> Iterator[StageContext]:
    """Of a temporary run on a little of the `corpus`, with the whole vocabulary and with its networks built."""
    words = learn_words(Vocabulary(()), training_texts(corpus), settings.text).words
    few = 2 * max(size for one in stages for size in _batches(one))
    sample = replace(corpus, splits={name: _varied(examples, few) for name, examples in corpus.splits.items()})
    data = Data(decode(sample, settings.size, True, settings.framing), settings.framing)
    record = DataRecord(path=None, format=corpus.format, fingerprint="", pictures={})
    index = Index(recipe=recipe, preset=preset, settings=settings, data=record, vocabulary=list(words))
    with tempfile.TemporaryDirectory() as folder, winograd.switched(settings.winograd):
        context = StageContext(Components(Run(Path(folder), index), device), data, True)
        build_within_memory(context.components, stages)
        yield context


def _batches(stage: Stage) -> list[int]:
    """Its own, and those of its parts, such as a prior."""
    return [size for name, size in flattened(stage.settings.model_dump()).items() if name.split(".")[-1] == "batch"]


def _varied(examples: Sequence[Example], count: int) -> Sequence[Example]:
    """Taken from each class in turn, or else from each caption, since the data may be sorted. Stories stay whole."""
    if any(example.extras.story for example in examples):
        return examples[:count]
    by_class = len({example.label for example in examples}) > 1
    seen = Counter[object]()
    turns = []
    for row, example in enumerate(examples):
        kind = example.label if by_class else tuple(example.captions)
        turns.append((seen[kind], row))
        seen[kind] += 1
    return [examples[row] for _, row in sorted(turns)[:count]]


@dataclass(frozen=True)
class Trial:
    seconds: float  # of a step
    memory: int  # the bytes that a step with all its losses takes, beyond weights and optimisers
    idle: list[str]  # the trained weights that no gradient reached


def store_untrained(context: StageContext, stage: Stage) -> None:
    """So that later stages find what it makes."""
    if "text_encoder" in stage.makes:
        context.components.built("text_encoder").prepare()
    for name in stage.makes:
        context.components.run.save_weights(name, context.components.built(name).state_dict())


def try_stage(context: StageContext, stage: Stage) -> Trial | None:
    """None where it takes no steps."""
    if stage.settings.frozen:
        store_untrained(context, stage)
        return None
    trainer = Trainer(stage.job(context), stage.settings, context.components.device, (stage.name,))
    steps = range(UNTIMED + TIMED if trainer.job.phases else 0)
    for step in steps[:UNTIMED]:
        trainer.step(step)
    started = time.perf_counter()
    for step in steps[UNTIMED:]:
        trainer.step(step)
    seconds = (time.perf_counter() - started) / TIMED if steps else 0.0
    memory = memory_of(lambda: trainer.step(0), trainer.device) if steps else 0  # the lazy losses are due at step 0
    names = learners(context, stage) if steps else []
    for step in range(len(steps), MOST_STEPS):  # a batch may lack negatives, and fp16 leaves out its first updates
        if any(untaught_networks(trainer, names)):
            trainer.step(step)
    for name in untaught_networks(trainer, names):
        raise InputError(f"No loss of the {stage.name} stage gives the {name} a gradient.")
    for name in stage.makes:
        context.components.run.save_weights(name, under(f"{name}.", trainer.live.state_dict()))
    return Trial(seconds, memory, list(untaught_weights(trainer, names))) if steps else None


def _seconds_an_image(context: StageContext) -> float:
    pairs = context.pairs("train")
    started = time.perf_counter()
    rows = pairs.spread(8)
    live_features(context.components.built("trunk"), pairs).at(rows).pooled.cpu()
    return (time.perf_counter() - started) / len(rows)


def cache_bytes(context: StageContext, stages: Sequence[Stage], corpus: Corpus) -> tuple[int, int]:
    """Of the images and of the features of the whole `corpus`, with nothing cached yet."""
    scenes = context.data.is_scenes
    images = sum(image_bytes(*copy) for copy in disk.image_copies(context.settings, stages, corpus, scenes))
    return images, disk.features_bytes(context.components, stages, corpus, scenes)


def _disk(context: StageContext, stages: list[Stage], corpus: Corpus) -> Iterator[str]:
    folder = cache_dir("pictures").parent
    images, features = cache_bytes(context, stages, corpus)
    sizes = images + features, images, features, shutil.disk_usage(folder).free
    total, of_images, of_features, free = map(disk.size_in_words, sizes)
    yield f"Disk: {total} of caches ({of_images} of images, {of_features} of features); {folder} has {free} free"
    yield f"  and up to {disk.size_in_words(disk.run_bytes(context.components, stages))} in the run's folder"


def peak_memory(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.memory_reserved(device) / 1e9:.1f} GB of the GPU's {total_memory(device) / 1e9:.1f} GB"
    if sys.platform == "win32":
        return "not measured on Windows"
    import resource

    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == 'darwin' else 1e6):.1f} GB"


def _downloads(context: StageContext, stages: list[Stage]) -> Iterator[str]:
    made = [name for stage in stages for name in stage.makes]
    for part in (part for name in made for part in context.components.built(name).modules()):
        if isinstance(part, Pretrained):
            yield f"{part.name} (at least {sum(p.numel() for p in part.network.parameters()) * 4 / 1e6:.0f} MB)"
    if "text_encoder" in made and isinstance(encoder := context.components.built("text_encoder"), Subword):
        yield f"{encoder.pieces.model} (for its word pieces)"
    if "generator" in made and context.settings.report.write and context.settings.report.judges == "pretrained":
        yield f"the judges {JUDGES}"
