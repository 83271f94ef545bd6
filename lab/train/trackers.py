"""Where a stage's figures and sample sheets go beside the run's own log: TensorBoard, Weights & Biases, a callback."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import write_text
from mirrorlab.runs.folder import Run
from mirrorlab.runs.settings import RunSettings, flattened
from mirrorlab.training import distributed


@dataclass(frozen=True)
class Validation:
    """What a callback gets: the `stage`, the `step`, the mean losses and validation `figures` by name, and a GAN's
    `sheet` of samples, as the path of a PNG file."""

    stage: str
    step: int
    figures: Mapping[str, float]
    sheet: Path | None


Callback = Callable[[Validation], object]


class Tracker(Protocol):
    replays: bool  # it starts empty, and wants what a continued stage has logged so far

    def figures(self, step: int, figures: Mapping[str, float]) -> None: ...
    def sheet(self, step: int, path: Path) -> None: ...


class TensorBoard:
    """One event file for a stage. A continued stage writes it anew, so no step stands twice."""

    replays = True

    def __init__(self, run: Run, stage: str) -> None:
        from torch.utils.tensorboard import SummaryWriter

        folder = run.path / "tensorboard" / stage
        for earlier in folder.glob("events.out.tfevents.*"):
            earlier.unlink()
        self.writer = SummaryWriter(str(folder), flush_secs=10)

    def figures(self, step: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self.writer.add_scalar(name, value, step)

    def sheet(self, step: int, path: Path) -> None:
        with Image.open(path) as image:
            self.writer.add_image("samples", np.array(image), step, dataformats="HWC")

    def close(self) -> None:
        self.writer.close()


class WeightsAndBiases:
    """One of its runs for each stage, grouped under the folder's name. A run of the caller's own is left alone."""

    def __init__(self, run: Run, stage: str) -> None:
        import wandb

        id_file = run.log_path(stage).with_suffix(".wandb-id")
        name = run.path.resolve().name
        start = partial(
            wandb.init,
            project=run.settings.wandb,
            group=name,
            name=f"{name}/{stage}",
            resume="allow",
            reinit="create_new",
            dir=str(run.path),
            config=flattened(run.settings.model_dump(mode="json")),
        )
        self.replays = True
        if id_file.is_file():
            try:
                self.remote = start(id=id_file.read_text(encoding="utf-8"))
                self.replays = False
            except wandb.Error as error:  # the id of a deleted run is never accepted again
                log.warning("Weights & Biases did not continue %s/%s, so a new run is started: %s", name, stage, error)
        if self.replays:
            new_id = uuid.uuid4().hex
            try:
                self.remote = start(id=new_id)
            except wandb.Error as error:
                raise InputError(f"Weights & Biases did not start: {error} Or go on with --set wandb=none.") from None
            write_text(id_file, new_id)
        self.remote.define_metric("*", step_metric="step")

    def figures(self, step: int, figures: Mapping[str, float]) -> None:
        self.remote.log({"step": step, **figures})

    def sheet(self, step: int, path: Path) -> None:
        import wandb

        self.remote.log({"step": step, "samples": wandb.Image(str(path))})

    def close(self) -> None:
        self.remote.finish()


def check_trackers(settings: RunSettings) -> None:
    if settings.wandb and not find_spec("wandb"):
        raise InputError('The setting wandb needs the extra `wandb`: pip install ".[wandb]" in mirrorlab\'s folder.')


@contextmanager
def trackers_of(run: Run, stage: str) -> Iterator[Sequence[Tracker]]:
    opened: list[Tracker] = []
    with ExitStack() as stack:
        if run.settings.tensorboard and distributed.is_main_process():
            opened.append(stack.enter_context(closing(TensorBoard(run, stage))))
        if run.settings.wandb and distributed.is_main_process():
            opened.append(stack.enter_context(closing(WeightsAndBiases(run, stage))))
        yield opened
