"""Scoring a run on held-out data under a named protocol."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images import FidStatistics, limits
from mirrorlab.eval.images.options import DataOptions, as_read_options
from mirrorlab.eval.images.protocols import Protocol, load_protocol
from mirrorlab.eval.score import Score
from mirrorlab.evaluation.evaluator import OUR_PROTOCOL, Evaluator
from mirrorlab.evaluation.held_out import held_out_split
from mirrorlab.evaluation.networks import load_metric_networks
from mirrorlab.pipeline import Pipeline, open_pipeline
from mirrorlab.runs.data import Data, data_of, load_data
from mirrorlab.runs.folder import Run
from mirrorlab.training.devices import own_device

Place = str | PathLike[str]
CAPTION_METRICS = ("coco", "diversity")


def evaluate(
    run: Place,
    data: Place | None = None,
    *,
    protocol: str = OUR_PROTOCOL,
    samples: int | None = None,
    weights: Mapping[str, Place] | None = None,
    statistics: Place | None = None,
    captioner: Place | None = None,
    device: str | None = None,
    quiet: bool = False,
    data_options: DataOptions = None,
) -> dict[str, Score]:
    """Score the run's generator and captioner on the held-out split of `data`, by default the data it was trained on.

    `samples` lowers the protocol's count. `weights` gives files by network name, and `statistics` an .npz file to
    use in place of the real images. `captioner` names another run, whose captioner re-describes the images.
    `data_options` holds `data.KEY` settings, which replace the run's own.
    """
    if samples is not None:
        limits.check_range("--samples", samples, 2, limits.IMAGES)
    options = as_read_options(data_options)
    device = str(own_device(device))
    named = load_protocol(protocol)
    pipeline = open_pipeline(run, device)
    folder = pipeline.components.run
    parts = {name for name in ("generator", "captioner") if folder.holds(name)}
    if not parts:
        raise InputError(f"{folder.path} has neither a generator nor a captioner yet, so there is nothing to score.")
    second = None if captioner is None else open_pipeline(captioner, device)
    if second:
        second.components.trained("captioner")
    reference = None if statistics is None else FidStatistics.load(Path(statistics).expanduser())
    loaded = _load(folder, None if data is None else Path(data), options, named, quiet)
    files = {name: Path(file) for name, file in (weights or {}).items()}
    networks = load_metric_networks(pipeline, loaded, named, files, quiet) if "generator" in parts else None
    evaluator = Evaluator(pipeline, loaded, named, networks, samples, quiet, reference)
    for option, reason in _unused(evaluator, samples, files, reference, second).items():
        log.warning("%s has no effect: %s.", option, reason)
    return evaluator.evaluate("captioner" in parts, CAPTION_METRICS, second).scores


def _load(run: Run, given: Path | None, options: ReadOptions, protocol: Protocol, quiet: bool) -> Data:
    """The data, with a notice of which images are scored."""
    source = data_of(run, given)
    changed = options.model_dump(exclude_unset=True)
    if source is None:
        for key in changed:
            log.warning("data.%s has no effect: the built-in scenes are not read from files.", key)
    settings = run.settings.model_copy(update={"data": run.settings.data.model_copy(update=changed)})
    data = load_data(source, settings, quiet)
    if data.prepared.fingerprint != run.index.data.fingerprint:
        log.warning("This is not the data that the run was trained on; make sure that its test images are new to it.")
    split = held_out_split(protocol, data)
    log.info(
        "Held out: %s images, the %s split of %s%s.",
        f"{len(data.corpus.splits[split]):,}",
        split,
        source or "the built-in scenes",
        ", set aside from its training images" if split in data.carved else "",
    )
    return data


def _unused(
    evaluator: Evaluator,
    samples: int | None,
    weights: Collection[str],
    statistics: FidStatistics | None,
    second: Pipeline | None,
) -> dict[str, str]:
    """The options that change no score, and why."""
    networks = evaluator.scorer.networks if evaluator.scorer else None
    used = {network.name for network in networks.networks} if networks else set()
    why = "no score here uses it" if networks else "this run has no generator"
    reasons = {f"--weights {name}": why for name in weights if name not in used}
    if statistics is not None and not (networks and networks.distances):
        reasons["--statistics"] = why
    if second and (not networks or evaluator.pipeline.settings.needs == "picture"):
        reasons["--captioner"] = why
    count = len(evaluator.prompts if networks else evaluator.examples)
    if samples is not None and samples > count:
        reasons[f"--samples {samples}"] = f"it only lowers the count, which is {count:,} here"
    return reasons
