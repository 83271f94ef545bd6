"""The generator learns against its discriminator, and from the frozen encoders and captioner."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mirrorlab.caption.captioner import Captioner
from mirrorlab.conditioning.judging import images_follow
from mirrorlab.corpus.batches import Batch, Pairs, to_pixels
from mirrorlab.corpus.errors import InputError
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.scenes.faithfulness import judge_images
from mirrorlab.corpus.vocabulary import detokenize
from mirrorlab.runs.components import Components
from mirrorlab.runs.data import decode_again
from mirrorlab.runs.redescriber import Borrowed, keep_copy, source_run_of
from mirrorlab.stages import mutual
from mirrorlab.stages.context import StageContext
from mirrorlab.stages.prompts import prompted, story_batches
from mirrorlab.stages.unpaired import check_unpaired, gather
from mirrorlab.t2i import augment
from mirrorlab.t2i.generators.base import measure_statistics
from mirrorlab.t2i.kinds import GENERATORS
from mirrorlab.t2i.losses.terms import phases
from mirrorlab.t2i.plugins import only_built_in
from mirrorlab.t2i.settings import SketchSettings
from mirrorlab.t2i.step import GanStep, Networks, Redescriber
from mirrorlab.training import distributed
from mirrorlab.training.devices import laid_out
from mirrorlab.training.job import Job, Phase
from mirrorlab.training.randomness import steps_per_epoch
from mirrorlab.training.settings import LoopSettings

STATISTICS_BATCHES = 16
COLLAPSE = math.log(8)  # in healthy runs the gap varies up to threefold between validations
EDITOR_COLLAPSE = 0.2


def _for_training(context: StageContext, examples: Sequence[Example]) -> Pairs:
    """Decoded larger than the run's size, if random crops are to be cut from them."""
    settings = context.settings.t2i.augment
    pairs = replace(context.pairs("val"), examples=examples)
    if settings.crop > 1 and settings.crop_from == "whole":
        return context.with_random_crops(pairs.without_images(), settings.crop)
    size = round(context.settings.size * settings.crop)
    prepared = decode_again(replace(context.data.corpus, splits={"train": examples}), size, context.quiet)
    return replace(pairs, pixels=prepared.images["train"])


def _training_pairs(context: StageContext) -> Pairs:
    pairs = context.pairs("train")
    return pairs if context.settings.t2i.augment.crop == 1 else _for_training(context, pairs.examples)


def _validate(context: StageContext, networks: Networks) -> dict[str, float]:
    """Curves to watch. The backbone and DAMSM take part in training, so neither figure is a score.

    Closeness is minus the log of the squared gap between the mean backbone features of generated and real images.
    """
    gaps = []
    hits = []
    images = []
    captions = list[str]()
    examples = list[Example]()
    val = context.pairs("val")
    for batch in context.validation_batches():
        batch, text = prompted(context, networks.generator, val, batch)
        examples += [val.examples[row] for row in batch.rows]
        generated = networks.generator.sample(text).images[-1]
        image = networks.backbone(generated)
        gaps.append(image.pooled - networks.backbone(batch.images).pooled)
        scores = networks.damsm.sentence_scores(image, text).masked_fill(batch.alike, -torch.inf)
        hits += (scores.argmax(dim=1).cpu() == torch.arange(len(scores))).tolist()
        images.append(to_pixels(generated))
        captions += map(detokenize, batch.text.words)
    gap = torch.cat(gaps).mean(dim=0).square().mean().item()
    figures = {"closeness": -math.log(max(gap, 1e-12)), "damsm_accuracy": fmean(hits)}
    if context.data.is_scenes and (need := context.settings.needs):
        figures["oracle_given"] = fmean(images_follow(need, [*np.concatenate(images)], examples, captions))
    elif context.data.is_scenes:
        verdicts = judge_images(np.concatenate(images), captions)
        figures |= {f"oracle_{name}": fmean(verdicts[name]) for name in ("one_object", "objects") if name in verdicts}
    return figures


def _class_table(pairs: Pairs, room: int) -> Callable[[Batch], Tensor]:
    """A label may list several classes, separated by commas."""
    listed = [sorted({name.strip() for name in (example.label or "").split(",")} - {""}) for example in pairs.examples]
    numbers = {name: number for number, name in enumerate(sorted({name for names in listed for name in names}))}
    if len(numbers) < 2:
        raise InputError("The class loss needs data with at least two classes. Set both of its weights to 0.")
    if len(numbers) > room:
        raise InputError(f"The data has {len(numbers)} classes. Raise t2i.discriminator.classes from {room}.")

    def shares(batch: Batch) -> Tensor:
        table = np.zeros((len(batch.rows), room), np.float32)
        for entry, row in zip(table, batch.rows, strict=True):
            entry[[numbers[name] for name in listed[row]]] = 1 / max(len(listed[row]), 1)
        return torch.tensor(table, device=pairs.device)

    return shares


def _learn_keypoints(context: StageContext) -> None:
    names = (name for example in context.data.corpus.splits["train"] for name, _, _ in example.extras.keypoints)
    context.learn_names(names, context.settings.t2i.generator.keypoints, "t2i.generator.keypoints")


def check_data(context: StageContext) -> None:
    settings = context.settings.t2i
    if settings.uses("class"):
        _class_table(context.pairs("train"), settings.discriminator.classes)
    if source_run := source_run_of(context.components.run):
        Borrowed(Components(source_run, context.components.device))
    if context.settings.needs == "story":
        story_batches(context, "t2i", context.pairs("train"), settings.batch)
    _learn_keypoints(context)
    check_unpaired(context)
    _training_pairs(context)


def _redescriber(context: StageContext, joint: Captioner | None) -> Redescriber | None:
    run = context.components.run
    if source_run := source_run_of(run):
        with distributed.main_process_first():
            keep_copy(run, source_run)
        return Borrowed(Components(source_run, context.components.device))
    if not context.settings.redescribes:
        return None
    return context.components.trained("captioner") if joint is None else mutual.Steady(joint)


def _cut(context: StageContext, batch: Batch) -> Batch:
    """An editor reads the images, which may have been decoded larger."""
    size = context.settings.size
    return replace(batch, images=batch.images[..., :size, :size])


def _steps(
    batch_at: Callable[[int], Batch], loop: LoopSettings, train: Pairs, context: StageContext, networks: Networks
) -> Callable[[int], GanStep]:
    settings = context.settings.t2i
    classes = _class_table(train, settings.discriminator.classes) if settings.uses("class") else None

    def step_at(step: int) -> GanStep:
        batch = batch_at(step)
        images = augment.crop(batch.images, context.settings.size)
        if settings.augment.flip:
            images = augment.flip(images, batch.text)
        # A GPU replays a recorded step, and so needs the same shapes every time.
        text = batch.text.padded(train.max_words) if train.device.type == "cuda" and loop.replay else batch.text
        batch, features = prompted(
            context, networks.generator, train, replace(batch, images=laid_out(images), text=text)
        )
        return GanStep(networks, settings, batch, features, classes(batch) if classes else None)

    return step_at


def _with_own_decay(phases: list[Phase], loop: LoopSettings) -> list[Phase]:
    """StackGAN's first stage lowers its rates sooner than its second."""
    if not isinstance(loop, SketchSettings) or loop.decay_epochs is None:
        return phases
    change = {"decay_epochs": loop.decay_epochs}
    return [replace(phase, optimiser=phase.optimiser.model_copy(update=change)) for phase in phases]


def gan_job(stage: str, generator: str, discriminator: str, loop: LoopSettings, context: StageContext) -> Job:
    """`generator` and `discriminator` name the components that this stage trains."""
    settings = context.settings.t2i
    train = _training_pairs(context)
    components = context.components
    if generator == "generator" and GENERATORS[settings.generator.kind].sketcher:
        components.trained("sketcher")
    shared = context.settings.mutual
    joint = mutual.joint_captioner(context) if shared.joint and generator == "generator" else None
    networks = Networks(
        components.to_train(generator),
        components.to_train(discriminator),
        components.trained("text_encoder"),
        components.trained("trunk"),
        components.trained("damsm"),
        _redescriber(context, joint),
    )
    copies = 2 if settings.uses("siamese") else 1  # of each image in a batch
    batch_at: Callable[[int], Batch] = partial(context.batch_at, stage, train, loop.batch, copies=copies)
    _learn_keypoints(context)
    if context.settings.needs == "story":
        batch_at = story_batches(context, stage, train, loop.batch)
    if shared.pictures:
        bare = _for_training(context, gather(context).images)
        batch_at = mutual.mixed_batches(
            context, stage, loop.batch, train, bare, joint or components.trained("captioner")
        )

    def settle(ema: Mapping[str, Any]) -> None:
        batches = (context.batch_at("statistics", train, loop.batch, n) for n in range(STATISTICS_BATCHES))
        measure_statistics(
            ema[generator],
            (prompted(context, ema[generator], train, _cut(context, batch))[1] for batch in batches),
        )

    edits = context.settings.needs == "picture"
    job = Job(
        {generator: networks.generator, discriminator: networks.discriminator},
        _with_own_decay(phases(settings, generator, discriminator), loop),
        _steps(batch_at, loop, train, context, networks),
        steps_per_epoch(len(train), loop.batch // copies),
        ema=[generator],
        validate=lambda ema: _validate(context, replace(networks, generator=ema[generator])),
        settle=settle,
        keep_highest="damsm_accuracy" if edits else "closeness",  # nothing is closer than an editor that does nothing
        slack=EDITOR_COLLAPSE if edits else COLLAPSE,
        replayable=only_built_in(settings) and not (joint or context.settings.redescriber or context.settings.needs),
    )
    if joint is None:
        return job
    return mutual.with_captioner(job, context, joint, gather(context).captions if shared.captions else ())
