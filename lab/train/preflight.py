"""What a run says and checks before its first step, so that nothing that must fail does so hours later."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import nn

from mirrorlab.common.errors import InputError, log
from mirrorlab.runs.context import StageContext
from mirrorlab.runs.folder import Run, StageRecord
from mirrorlab.runs.settings import flattened
from mirrorlab.train.disk import check_room
from mirrorlab.train.memory import build_within_memory
from mirrorlab.train.stages.frozen import check_frozen
from mirrorlab.train.stages.graph import Stage
from mirrorlab.train.trackers import check_trackers
from mirrorlab.training import distributed, hardware
from mirrorlab.training.devices import precision_on, torch_is_at_least
from mirrorlab.training.kernels import winograd


def device_and_precision(device: torch.device, stages: Sequence[Stage]) -> str:
    by_precision: dict[str, list[str]] = {}
    for stage in (stage for stage in stages if stage.takes_steps):
        by_precision.setdefault(precision_on(device, stage.settings.precision), []).append(stage.name)
    precisions = "; ".join(f"{precision} for {', '.join(names)}" for precision, names in by_precision.items())
    several = f", in {distributed.launched()} processes" if distributed.launched() > 1 else ""
    return f"Device: {hardware.describe(device)}{several}. Precision: {precisions}."


def announce(device: torch.device, stages: Sequence[Stage]) -> None:
    log.info("%s", device_and_precision(device, stages))
    if device.type == "mps" and not torch_is_at_least("2.14"):
        log.warning("Before torch 2.14, MPS lacks operators that most recipes need. Upgrade it, or use --device cpu.")


def check_stages(context: StageContext, stages: Sequence[Stage]) -> None:
    """Whatever cannot be downloaded or does not fit fails now."""
    check_trackers(context.settings)
    build_within_memory(context.components, stages)
    for stage in stages:
        if stage.settings.frozen:
            check_frozen(context, stage.name, stage.makes)
        for name in stage.makes:
            context.components.to_train(name)
        check_batch(context, stage, len(context.paired_rows))
    check_room(context, stages)
    for stage in stages:
        if stage.check:
            stage.check(context)


def with_its_kernels(folder: Run, record: StageRecord, device: torch.device) -> AbstractContextManager[winograd.Switch]:
    """On a CPU, a stage goes on with the convolution that it began with, unless the user turns Winograd's off."""
    wanted = folder.settings.winograd
    if device.type != "cpu":
        record.winograd = None
    elif record.winograd and not wanted:
        log.info("The %s stage goes on with torch's convolution in place of Winograd's.", record.name)
    elif record.winograd and winograd.library() is None:
        raise InputError(
            f"The {record.name} stage of {folder.path} has trained with Winograd's convolution, which needs Linux, "
            "AVX2 and gcc. To go on here with torch's, which rounds differently, add --set winograd=false."
        )
    elif record.winograd is False and wanted:
        log.info("The %s stage began without Winograd's convolution, and so goes on without it.", record.name)
    return winograd.switched(wanted and record.winograd is not False)


def check_batch(context: StageContext, stage: Stage, images: int) -> None:
    """The launcher's processes must get equal parts of it, and batch normalisation needs two images in a part."""
    count = distributed.launched()
    networks = [context.components.built(name) for name in stage.makes]
    if count == 1 or not any(True for network in networks for _ in network.parameters()):
        return
    normalises = any(isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) for one in networks for layer in one.modules())
    least = 2 * count if normalises else count
    batches = {f"{stage.section}.batch": (stage.settings.batch, least)}
    if stage.name == "t2i" and context.settings.mutual.joint:
        batches["mutual.batch"] = context.settings.mutual.batch, count
    if stage.name == "t2i":
        own = context.settings.t2i.generator.model_dump(include={*context.settings.generator.Options.model_fields})
        batches |= {key: (n, count) for key, n in flattened(own, "t2i.generator.").items() if key.endswith(".batch")}
    for key, (batch, fewest) in batches.items():
        if batch % count or batch < fewest:
            need = "a multiple of that" + (", with two images for each" if fewest > count else "")
            fitting = max(fewest, batch + -batch % count)
            raise InputError(
                f"{key} is {batch}, and {count} processes need {need}. Add --set {key}={fitting}, "
                "or start another number of processes."
            )
    if images < least:
        raise InputError(f"{images} training images are too few for {count} processes. Start fewer.")


class OutOfMemory(InputError):
    """A stage does not fit on its device."""


@contextmanager
def explaining_memory(stage: Stage, device: torch.device) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not hardware.is_out_of_memory(error):
            raise
        batch = stage.settings.batch
        section = stage.section
        parts = next((n for n in range(2, batch // 2 + 1) if batch % (n * distributed.launched()) == 0), 2)
        raise OutOfMemory(
            f"The {stage.name} stage ran out of memory on {device}, with {section}.batch at {batch}. Lower that, and "
            f"raise {section}.accumulate to keep the images of a step: repeat the command with "
            f"--set {section}.batch={max(batch // parts, 2)} "
            f"--set {section}.accumulate={stage.settings.accumulate * parts}."
        ) from None
