"""The generator learns against its discriminator, and from the frozen encoders and captioner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mirrorlab.caption.captioner import Captioner
from mirrorlab.common.errors import InputError
from mirrorlab.corpus.batches import Batch, Pairs, to_device
from mirrorlab.corpus.examples import ANY_IMAGE, Example
from mirrorlab.runs.components import JOINT_CAPTIONER, Components
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.data import decode_again, side_before_cropping
from mirrorlab.runs.plugins import only_built_in
from mirrorlab.runs.redescriber import ExternalRedescriber, keep_copy, partners_of, source_run_of
from mirrorlab.runs.settings import RunSettings
from mirrorlab.t2i import augment
from mirrorlab.t2i.base.stages import Uncaptioned
from mirrorlab.t2i.models.mirrorgan import STREAM, Redescriber
from mirrorlab.t2i.settings import SketchSettings
from mirrorlab.t2i.step import GanStep, Networks
from mirrorlab.t2i.train import phases, train_step
from mirrorlab.train.stages import gan_validation, mutual
from mirrorlab.train.stages.caption import continued_captioner
from mirrorlab.train.stages.starter import check_starter, start_from_starter
from mirrorlab.train.stages.uncaptioned import images_from, partly_labelled
from mirrorlab.train.stages.unpaired import check_unpaired, gather
from mirrorlab.training import distributed
from mirrorlab.training.devices import laid_out
from mirrorlab.training.job import Job, Phase
from mirrorlab.training.randomness import steps_per_epoch
from mirrorlab.training.settings import LoopSettings


@dataclass(frozen=True)
class GanStage:
    name: str
    generator: Literal["generator", "sketcher"]  # the names of the components that it trains
    discriminator: Literal["discriminator", "sketch_discriminator"]
    loop: LoopSettings
    trains_captioner: bool = False

    @property
    def makes(self) -> tuple[str, ...]:
        pair = self.generator, self.discriminator
        return (*pair, JOINT_CAPTIONER) if self.trains_captioner else pair


def gan_stages(settings: RunSettings) -> list[GanStage]:
    main = GanStage("t2i", "generator", "discriminator", settings.t2i, settings.mutual.joint)
    if settings.generator.sketch_generator is None:
        return [main]
    return [GanStage("sketch", "sketcher", "sketch_discriminator", settings.t2i.sketch), main]


def gan_job(stage: GanStage, context: StageContext) -> Job:
    settings = context.settings
    train = _training_pairs(context)
    joint = continued_captioner(context, JOINT_CAPTIONER) if stage.trains_captioner else None
    networks = _networks(stage, context, joint)
    networks.generator.take_earlier_stages(context, settings.t2i)
    start_from_starter(context, networks)
    batch_at = _batches(stage, context, train, joint)
    keep_highest, slack = gan_validation.best_checkpoint(context)
    job = Job(
        components={stage.generator: networks.generator, stage.discriminator: networks.discriminator},
        phases=_phases(stage, settings),
        train_step=train_step,
        context_at=_steps(batch_at, stage.loop, train, context, networks),
        steps_per_epoch=steps_per_epoch(len(train), stage.loop.batch // _copies(settings)),
        ema=[stage.generator],
        update_statistics=lambda ema: gan_validation.update_statistics(
            stage.loop, context, train, ema[stage.generator]
        ),
        validate=lambda ema: gan_validation.validate(context, replace(networks, generator=ema[stage.generator])),
        preview=lambda ema: gan_validation.preview(context, ema[stage.generator]),
        keep_highest=keep_highest,
        slack=slack,
        replayable=only_built_in(settings.t2i) and not (joint or settings.redescriber or settings.needs),
    )
    return job if joint is None else mutual.with_captioner(job, context, joint)


def check_data(context: StageContext) -> None:
    settings = context.settings.t2i
    if settings.uses("class"):
        _class_table(context.pairs("train"), settings.discriminator.classes)
    for partner in partners_of(context.components.run, context.settings.sampling):
        ExternalRedescriber(Components(partner, context.components.device))
    check_starter(context)
    context.generator_conditioning.prepare(context.data.corpus.splits["train"])
    context.generator_conditioning.batches("t2i", context.pairs("train"), settings.batch)
    check_unpaired(context)
    _training_pairs(context)


# Networks


def _networks(stage: GanStage, context: StageContext, joint: Captioner | None) -> Networks:
    components = context.components
    generator = components.to_train(stage.generator)
    for name in generator.takes:
        components.trained(name)
    redescriber = _redescriber(context, joint)
    return Networks(
        generator=generator,
        discriminator=components.to_train(stage.discriminator),
        text_encoder=components.trained("text_encoder"),
        backbone=components.trained("trunk"),
        damsm=components.trained("damsm"),
        stream=None if redescriber is None else STREAM(redescriber),
    )


def _redescriber(context: StageContext, joint: Captioner | None) -> Redescriber | None:
    run = context.components.run
    if source_run := source_run_of(run):
        with distributed.main_process_first():
            keep_copy(run, source_run)
        return ExternalRedescriber(Components(source_run, context.components.device))
    if not context.settings.redescribes:
        return None
    return context.components.gan_captioner() if joint is None else mutual.JointRedescriber(joint)


# Phases


def _phases(stage: GanStage, settings: RunSettings) -> list[Phase]:
    """StackGAN's first stage lowers its rates sooner than its second."""
    both = phases(settings.t2i, stage.generator, stage.discriminator)
    if not isinstance(stage.loop, SketchSettings) or stage.loop.decay_epochs is None:
        return both
    change = {"decay_epochs": stage.loop.decay_epochs}
    return [replace(phase, optimiser=phase.optimiser.model_copy(update=change)) for phase in both]


# Batches


def _for_training(context: StageContext, examples: Sequence[Example]) -> Pairs:
    """Decoded larger than the run's size, if random crops are to be cut from them."""
    settings = context.settings.t2i.augment
    pairs = replace(context.pairs("val"), examples=examples)
    side = side_before_cropping(context.settings, context.data.corpus)
    if settings.crop > 1 and settings.crop_from == "whole":
        return context.with_random_crops(pairs.without_images(), side)
    prepared = decode_again(replace(context.data.corpus, splits={"train": examples}), side, context.quiet)
    return replace(pairs, pixels=prepared.images["train"])


def _training_pairs(context: StageContext) -> Pairs:
    pairs = context.pairs("train")
    if context.settings.language_free:
        pairs = replace(pairs, examples=[replace(one, captions=(ANY_IMAGE,), label=None) for one in pairs.examples])
    return pairs if context.settings.t2i.augment.crop == 1 else _for_training(context, pairs.examples)


def _copies(settings: RunSettings) -> int:
    """Of each image in a batch."""
    return 2 if settings.t2i.uses("siamese") else 1


def _batches(stage: GanStage, context: StageContext, train: Pairs, joint: Captioner | None) -> Callable[[int], Batch]:
    settings = context.settings
    size = stage.loop.batch
    conditioning = context.generator_conditioning
    conditioning.prepare(context.data.corpus.splits["train"])
    if settings.mutual.pictures:
        uncaptioned = _for_training(context, gather(context).images)
        captioner = joint or context.components.gan_captioner()
        return mutual.mixed_batches(context, stage.name, size, train, uncaptioned, captioner)
    shuffled = partial(context.batch_at, stage.name, train, size, copies=_copies(settings))
    return conditioning.batches(stage.name, train, size) or shuffled


def _steps(
    batch_at: Callable[[int], Batch], loop: LoopSettings, train: Pairs, context: StageContext, networks: Networks
) -> Callable[[int], GanStep]:
    settings = context.settings.t2i
    classes = _class_table(train, settings.discriminator.classes) if settings.uses("class") else None

    def step_at(step: int) -> GanStep:
        batch = batch_at(step)
        images = augment.crop(batch.images, context.settings.size)
        mirrored = augment.rows_to_flip(batch.text) if settings.augment.flip else None
        if mirrored is not None:
            images = augment.mirror(images, mirrored)
        batch = replace(batch, images=laid_out(images), text=context.replayable(batch.text, loop), mirrored=mirrored)
        batch, features = context.generator_conditioning.encode_batch(networks.generator, train, batch)
        number = torch.full((), step, dtype=torch.float32, device=train.device)
        return GanStep(networks, settings, batch, features, classes(batch) if classes else None, number)

    return networks.generator.make_step(step_at, context, settings, uncaptioned_of(context))


def uncaptioned_of(context: StageContext) -> Uncaptioned:
    images = gather(context).images if context.settings.decodes_unpaired else ()
    return Uncaptioned(
        partial(images_from, context, [_training_pairs(context), _for_training(context, images)]) if images else None,
        partial(partly_labelled, context) if context.settings.labels_for_prior else None,
        in_batch=context.settings.mutual.pictures > 0,
    )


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
        return to_device(torch.tensor(table), pairs.device)

    return shares
