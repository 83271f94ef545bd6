"""Scoring a run on held-out data under a named protocol."""

from collections.abc import Collection, Mapping
from os import PathLike
from pathlib import Path

from mirrorlab.common.errors import InputError, log
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.eval.images import FidStatistics, limits
from mirrorlab.eval.images.networks.backbones import is_clip_like
from mirrorlab.eval.images.options import DataOptions, as_read_options
from mirrorlab.eval.images.protocols import Protocol, load_protocol
from mirrorlab.eval.images.scorer import Failures, ImageScorer
from mirrorlab.eval.images.selection import WeightsArgument, network_names
from mirrorlab.eval.metric import CaptionMetric, Input, Names, find, own_caption_metrics
from mirrorlab.eval.score import Score
from mirrorlab.evaluation.evaluator import score_samples
from mirrorlab.evaluation.held_out import held_out_split
from mirrorlab.evaluation.networks import image_scorer
from mirrorlab.evaluation.outputs import ScoredFiles
from mirrorlab.evaluation.samples import OUR_PROTOCOL, Samples
from mirrorlab.evaluation.selection import SelectedMetrics, select_metrics
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.data import Data, data_of, load_with
from mirrorlab.runs.folder import Run
from mirrorlab.training.devices import own_device
from mirrorlab.training.distributed import is_main_process

Place = str | PathLike[str]
CAPTION_METRICS = ("coco", "diversity")
FURTHER = ("clip_score", "cmmd")
NOT_GIVEN = "This kind of run does not give it."


def evaluate(
    run: Place,
    data: Place | None = None,
    *,
    protocol: str = OUR_PROTOCOL,
    metrics: Names = None,
    samples: int | None = None,
    network: Names = None,
    weights: WeightsArgument = None,
    statistics: Place | None = None,
    captioner: Place | None = None,
    device: str | None = None,
    quiet: bool = False,
    data_options: DataOptions = None,
    step: int | str | None = None,
    out: Place | None = None,
    overwrite: bool = False,
) -> dict[str, Score]:
    """Score a run's generator and captioner on held-out data.

    Args:
        run: The model, as for `load`.
        data: The data whose held-out split is scored. By default it is the data that the run trained on.
        protocol: The name of a protocol, such as "oxford-102".
        metrics: The only metrics to compute. By default they are all that apply to the run under the protocol.
        samples: Score fewer images than the protocol asks for.
        network: The network that scores the images, such as "dinov2", or several.
        weights: That network's weights, as a file, a folder or a Hub name.
        statistics: An .npz file of reference statistics, in place of the real images.
        captioner: Another run, whose captioner re-describes the generated images.
        device: Such as "cpu", "cuda" or "cuda:1". By default it is the best one present.
        quiet: Show no progress.
        data_options: Settings such as {"data.caption_column": "text"}, which say how the data is read.
        step: A snapshot of the generator: a step's number, or "best" for the lowest Fréchet distance in validation.
        out: A folder for the prompts, the generated images and the real images.
        overwrite: Replace files that mirrorlab did not write, or that were changed since.
    """
    if samples is not None:
        limits.check_range("--samples", samples, 2, limits.IMAGES)
    selected = None if metrics is None else select_metrics(metrics)
    networks = network_names(network)
    options = as_read_options(data_options)
    device = str(own_device(device))
    named = load_protocol(protocol)
    pipeline = open_pipeline(run, device, step)
    folder = pipeline.components.run
    parts = {name for name in ("generator", "captioner", "damsm") if folder.holds(name)}
    if not parts:
        raise InputError(f"{folder.name} has neither a generator nor a captioner yet, so there is nothing to score.")
    if selected:
        selected.check_parts(parts, captioner is not None)
        parts &= selected.parts()
    second = None if captioner is None else open_pipeline(captioner, device)
    if second:
        second.components.trained("captioner")
    reference = None if statistics is None else FidStatistics.load(Path(statistics).expanduser())
    loaded = _load(folder, None if data is None else Path(data), options, named, quiet)
    impossible = selected.impossible(pipeline, loaded) if selected else {}
    if "oracle" in impossible:
        raise InputError(f"No oracle. {impossible['oracle']}")
    scorer = None
    if "generator" in parts:
        requests = selected.images if selected else None
        scorer = image_scorer(
            pipeline, loaded, named, quiet, requests, named=networks, weights=weights, further=FURTHER
        )
        _report_missing_networks(scorer, selected, named)
        if reference:
            meeting = [task.network for task in scorer.tasks if Input.STATISTICS in task.metric.needs][:1]
            chosen = {*networks, *(request.network for request in requests or ())}
            reference.check_origin(meeting, named=bool(named.dataset) or not chosen.isdisjoint(meeting))
    test = Samples(pipeline, loaded, named, scorer, samples, quiet, reference, networks, weights)
    test.second = second
    for option, reason in _unused(test, samples, networks, weights, reference, selected).items():
        log.warning("%s has no effect: %s.", option, reason)
    scored_files = None if out is None else ScoredFiles(test, Path(out), overwrite)
    caption_metrics = selected.captions if selected else [*CAPTION_METRICS, *own_caption_metrics()]
    scores = score_samples(test, "captioner" in parts, caption_metrics, selected.run_keys if selected else None)
    if scored_files and is_main_process():
        scored_files.write()
    failures = scorer.failures if scorer else Failures()
    if selected:
        for name in selected.of_run:
            if not any(score.startswith(name) for score in scores):
                failures.add(name, InputError(f"{NOT_GIVEN} {impossible.get(name, '')}".rstrip()))
        if selected.captions and not any(isinstance(find(name), CaptionMetric) for name in scores):
            failures.add(", ".join(selected.captions), InputError(NOT_GIVEN))
    failures.report(fatal=not scores)
    return scores


def _report_missing_networks(scorer: ImageScorer, selected: SelectedMetrics | None, protocol: Protocol) -> None:
    """Warnings, unless nothing that was asked for is left."""
    scorer.failures.report(fatal=selected is not None and not (scorer.tasks or selected.captions or selected.of_run))
    if selected is None and not (scorer.tasks or protocol.judge):
        raise InputError(f"No network of the protocol {protocol.name} can be had, so nothing can be scored.")


def _load(run: Run, given: Path | None, options: ReadOptions, protocol: Protocol, quiet: bool) -> Data:
    """The data, with a notice of which images are scored."""
    source = data_of(run, given)
    data = load_with(source, run, options, quiet)
    if data.prepared.fingerprint != run.index.data.fingerprint:
        log.info("This is not the data that the run was trained on.")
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
    test: Samples,
    samples: int | None,
    networks: Collection[str],
    weights: WeightsArgument,
    statistics: FidStatistics | None,
    selected: SelectedMetrics | None,
) -> dict[str, str]:
    """The options that change no score, and why."""
    scorer = test.scorer
    used = {task.network for task in scorer.tasks} if scorer else set()
    why = "no score here uses it" if scorer or selected else "this run has no generator"
    options = {f"--weights {name}": name for name in (weights if isinstance(weights, Mapping) else ()) if name}
    options |= {f"--network {name}": name for name in networks}
    if selected and "self_retrieval" in selected.run_keys:
        used |= set(filter(is_clip_like, options.values()))
    reasons = {option: why for option, name in options.items() if name not in used}
    if statistics is not None and test.reference.statistics is None:
        reasons["--statistics"] = why
    without_cycle = selected is not None and "cycle" not in selected.run_keys
    if test.second and (not scorer or without_cycle or test.pipeline.generation.conditioning.edits):
        reasons["--captioner"] = why
    count = len(test.prompts if scorer else test.examples)
    if samples is not None and samples > count:
        reasons[f"--samples {samples}"] = f"it only lowers the count, which is {count:,} here"
    return reasons
