"""Scoring a set of generated images, from any system, by every metric asked for."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.boxes import Layouts, read_boxes
from mirrorlab.eval.images.inputs.pairing import CaptionFileOptions, Captions
from mirrorlab.eval.images.inputs.read import Inputs, checked, locate
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.inputs.statistics import FidStatistics, statistics_output
from mirrorlab.eval.images.networks.backbones import INCEPTIONS, load_network, resolve_device
from mirrorlab.eval.images.networks.detectors import DETECTORS, load_detector
from mirrorlab.eval.images.networks.fitted_judge import load_sentence_encoder
from mirrorlab.eval.images.networks.lpips import BACKBONES, load_lpips
from mirrorlab.eval.images.networks.weights import WeightsUnavailable
from mirrorlab.eval.images.options import Asked, DataOptions, as_read_options, warn_of_unused
from mirrorlab.eval.images.plan import (
    FINETUNED,
    JUDGED_METRICS,
    NEED_CAPTIONS,
    NEED_REAL_IMAGES,
    READ_CAPTIONS,
    Given,
    Names,
    Plan,
    WeightsArgument,
    check_names,
    listed,
    make_plan,
)
from mirrorlab.eval.images.protocols import load_protocol
from mirrorlab.eval.images.steps import STEPS, Work
from mirrorlab.eval.score import Score

Step = tuple[str, str]
SENTENCES = "minilm"


def score_images(
    generated: Any,
    real: Any = None,
    metrics: Names = None,
    *,
    network: Names = None,
    weights: WeightsArgument = None,
    protocol: str | None = None,
    captions: Captions | None = None,
    fit_on: str | Path | None = None,
    judge: FeatureExtractor | None = None,
    boxes: str | Path | None = None,
    trained_with: Names = None,
    save_statistics: str | Path | None = None,
    size: int | None = None,
    device: str | None = None,
    split: str | None = None,
    data_options: DataOptions = None,
    overwrite: bool = False,
) -> dict[str, Score]:
    """Each set is a folder, an .npz file of statistics, or images in memory (a list, a batch, any iterable).

    The options are those of `mirrorlab score images`; `judge` is a FeatureExtractor that also reads captions, and
    `data_options` holds the `data.KEY` settings. A metric that cannot be computed is named in a warning and left out.
    If none is left, the first cause is raised.
    """
    named = load_protocol(protocol) if protocol else None
    trained = listed(trained_with)
    check_names(trained)
    if named is not None and named.dataset and size is not None:
        raise InputError(f"The protocol {named.name} fixes the network's input size.")
    reading = CaptionFileOptions(as_read_options(data_options), split)
    files = weights.values() if isinstance(weights, Mapping) else [weights]
    save = _saver(save_statistics, [generated, real, captions, fit_on, boxes, *files], overwrite)
    with tempfile.TemporaryDirectory(prefix="mirrorlab-") as scratch:
        inputs = locate(generated, real, captions, fit_on, named, reading, Path(scratch))
        plan = make_plan(metrics, network, weights, named, _what_is_given(inputs, judge, save_statistics))
        asked = Asked(listed(network), trained, captions, fit_on, judge, boxes, size, overwrite)
        warn_of_unused(asked, plan, inputs, real)
        layouts = read_boxes(Path(boxes).expanduser()) if boxes is not None else Layouts()
        failures = _Failures()
        steps = [step for step in plan.steps if failures.passes([step], partial(_require, step[0], inputs, layouts))]
        loaded = _load_all(steps, plan, judge, size, resolve_device(device), failures)
        steps = [step for step in steps if step not in failures.steps]
        if not steps:
            raise failures.first()
        failures.warn()
        inputs = checked(
            inputs, with_captions=captions is not None or any(metric in READ_CAPTIONS for metric, _ in steps)
        )
        work = Work(inputs, layouts, loaded.get(SENTENCES))
        scores = dict[str, Score]()
        for step in steps:
            if step[0] == "statistics":
                save(work, loaded[step[1]])
            else:
                failures.passes([step], partial(_run, step, work, loaded, trained, scores))
    if not scores and steps[0][0] != "statistics":
        raise failures.first()
    failures.warn()
    return _under_protocol(scores, inputs)


class _Failures:
    """The steps that cannot be done, gathered by cause."""

    def __init__(self) -> None:
        self.steps: set[Step] = set()
        self._untold: dict[str, tuple[InputError, list[str]]] = {}

    def passes(self, steps: Sequence[Step], attempt: Callable[[], object], only: type[InputError] = InputError) -> bool:
        try:
            attempt()
        except only as error:
            self.steps.update(steps)
            self._untold.setdefault(str(error), (error, []))[1].extend(metric for metric, _ in steps)
            return False
        return True

    def _explained(self) -> list[InputError]:
        causes = self._untold.values()
        self._untold = {}
        return [type(error)(f"No {', '.join(dict.fromkeys(metrics))}. {error}") for error, metrics in causes]

    def warn(self, errors: Iterable[InputError] | None = None) -> None:
        for error in self._explained() if errors is None else errors:
            log.warning("%s", error)

    def first(self) -> InputError:
        """The error to raise when nothing is left; the other causes become warnings."""
        errors = self._explained()
        self.warn(errors[1:])
        return next(iter(errors), InputError("Nothing can be scored from this alone: give REAL images, or --captions."))


def _what_is_given(inputs: Inputs, judge: FeatureExtractor | None, statistics_file: str | Path | None) -> Given:
    return Given(
        generated_images=isinstance(inputs.generated, ImageSet),
        real_pictures=isinstance(inputs.real, ImageSet),
        reference=inputs.real is not None,
        captions=inputs.captions is not None,
        training_pairs=bool(inputs.training),
        judge=judge is not None,
        statistics_file=statistics_file is not None,
    )


def _require(metric: str, inputs: Inputs, layouts: Layouts) -> None:
    """Refuse before any network is loaded what the inputs cannot give."""
    if metric != "fid" and not isinstance(inputs.generated, ImageSet):
        raise InputError("Statistics give only the Fréchet distance; this needs the generated images.")
    if metric == "fid" and inputs.real is None:
        raise InputError("It needs REAL: a folder of images, or their .npz statistics.")
    if metric in NEED_REAL_IMAGES and not isinstance(inputs.real, ImageSet):
        raise InputError("It needs REAL, a folder of images.")
    if metric in NEED_CAPTIONS and inputs.captions is None:
        raise InputError("It needs the images' captions: give --captions.")
    if metric == "scene_fid" and not layouts.by_id:
        raise InputError("It needs the layouts: give --boxes with a COCO instances file.")


def _load_all(
    steps: Sequence[Step],
    plan: Plan,
    judge: FeatureExtractor | None,
    size: int | None,
    device: torch.device,
    failures: _Failures,
) -> dict[str, Any]:
    """Every network is loaded before any image is read, so that missing weights are known at once."""
    loaded: dict[str, Any] = {"": None, "judge": judge}

    def load(name: str) -> None:
        loaded[name] = _load(name, plan.weights.get(name), size, device)

    for name in dict.fromkeys(network for _, network in steps if network not in loaded):
        failures.passes([step for step in steps if step[1] == name], partial(load, name), WeightsUnavailable)
    judged = [step for step in steps if step[0] in JUDGED_METRICS and step not in failures.steps]
    if plan.fitted and judged:
        failures.passes(judged, partial(load, SENTENCES), WeightsUnavailable)
    return loaded


def _load(name: str, weights: str | Path | None, size: int | None, device: torch.device) -> Any:
    if name == SENTENCES:
        return load_sentence_encoder(device)
    if name == "damsm":
        raise WeightsUnavailable("This protocol's judge is DAMSM, which a run holds: use `mirrorlab evaluate`.")
    if name == FINETUNED and weights is None:
        raise WeightsUnavailable(f"It needs an Inception-v3 fine-tuned on these classes: give --weights {name}=FILE.")
    if name in BACKBONES:
        return load_lpips(name, weights=weights, device=device)
    if name in DETECTORS:
        return load_detector(name, weights=weights, device=device)
    try:
        return load_network(name, weights=weights, size=size, device=device)
    except WeightsUnavailable as error:
        others = {
            "clip": " R-precision can also be judged with --fit-on DATA.",
            "inception": " Or try --network dinov2.",
        }
        raise WeightsUnavailable(f"{error}{others.get(name, '')}") from error


def _run(step: Step, work: Work, loaded: dict[str, Any], trained: Sequence[str], scores: dict[str, Score]) -> None:
    metric, network = step
    found = STEPS[metric](work, loaded[network])
    families = {"inception" if name in INCEPTIONS else name for name in trained}
    if ("inception" if network in INCEPTIONS else network) in families:
        other = next((name for name in ("dinov2", "clip", "inception") if name not in families), "timm/MODEL")
        log.warning(
            "%s took part in training, which flatters %s. For an independent judge: --network %s.",
            network,
            metric,
            other,
        )
        found = {name: replace(s, protocol={**s.protocol, "judge_in_training": True}) for name, s in found.items()}
    scores |= found


def _saver(file: str | Path | None, inputs: Iterable[Any], overwrite: bool) -> Callable[[Work, FeatureExtractor], None]:
    """What saves the statistics. A place where they may not go is refused now, before any work."""
    if file is None:
        return lambda work, network: None
    path = Path(file).expanduser()
    if path.suffix.lower() != ".npz":
        raise InputError(f"Statistics are saved as .npz; {file} has another ending.")
    read = [Path(one).expanduser() for one in inputs if isinstance(one, str | os.PathLike)]
    outputs = statistics_output(path, read, overwrite)

    def save(work: Work, network: FeatureExtractor) -> None:
        statistics = FidStatistics.of(work.features("generated", network).vectors, network.protocol)
        outputs.write(path, statistics.to_bytes())
        log.info("Saved the statistics of %d images on %s in %s.", statistics.count, network.name, path)

    return save


def _under_protocol(scores: dict[str, Score], inputs: Inputs) -> dict[str, Score]:
    if inputs.protocol is None or not isinstance(inputs.generated, ImageSet):
        return scores
    own_reference = inputs.real is not None and inputs.real_title != inputs.protocol.statistics
    real = len(inputs.real) if isinstance(inputs.real, ImageSet) else None
    departures = inputs.protocol.departures(len(inputs.generated), inputs.generated.usual_size(), own_reference, real)
    if departures:
        log.warning("This departs from the protocol %s: %s.", inputs.protocol.name, "; ".join(departures))
    stated = inputs.protocol.stated(departures)
    return {name: replace(score, protocol={**stated, **score.protocol}) for name, score in scores.items()}
