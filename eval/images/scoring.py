"""`score_images`: generated images from any system, with the options of `mirrorlab score images`."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log, unknown
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.boxes import Layouts, read_boxes
from mirrorlab.eval.images.inputs.pairing import Captions
from mirrorlab.eval.images.inputs.read import LocatedInputs, locate, open_inputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.inputs.statistics import FidStatistics, statistics_output
from mirrorlab.eval.images.networks.backbones import INCEPTIONS, is_clip_like, network_family
from mirrorlab.eval.images.networks.loader import NetworkLoader
from mirrorlab.eval.images.options import (
    GIVEN_JUDGE,
    DataOptions,
    UserOptions,
    as_reading,
    fits_a_judge,
    warn_of_unused,
)
from mirrorlab.eval.images.protocols import load_protocol
from mirrorlab.eval.images.scorer import ImageScorer, Task
from mirrorlab.eval.images.selection import (
    DAMSM,
    SIGLIP,
    Request,
    Serving,
    WeightsArgument,
    default_requests,
    network_names,
    open_roles,
    parse_request,
    serving_networks,
    weights_by_network,
    why_impossible,
    with_networks,
    with_stand_ins,
)
from mirrorlab.eval.metric import Input, Names, Role, image_metrics, listed
from mirrorlab.eval.score import Score
from mirrorlab.shared_encoders.hub import WeightsUnavailable
from mirrorlab.training.devices import choose_device

ADVICE = {
    "clip": "Other judges are --network siglip and --fit-on DATA.",
    "inception": "Another network is --network dinov2.",
}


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
    pair_by: str | None = None,
    data_options: DataOptions = None,
    overwrite: bool = False,
) -> dict[str, Score]:
    """Score generated images against real ones and against their captions.

    A metric that cannot be computed is named in a warning and left out. If none is left, the first cause is raised.

    Args:
        generated: A folder, a zip or tar file, an .npz or .npy file of images, an .npz file of statistics, or any
            iterable of images or batches.
        real: The real images, in any of those forms.
        metrics: The metrics' names. By default they are the usual ones that the inputs allow.
        network: The network that scores the images, such as "dinov2", or several.
        weights: That network's weights, as a file, a folder or a Hub name.
        protocol: The name of a protocol, such as "dmgan-cub".
        captions: The captions from which the images were generated.
        fit_on: A data set on which a judge of captions is fitted, in place of CLIP.
        judge: A FeatureExtractor that also reads captions, in place of CLIP.
        boxes: A COCO instances file with the layouts, for `scene_fid`.
        trained_with: Networks that training used. Their scores are flagged.
        save_statistics: An .npz file for the first set's mean and covariance.
        size: The network's input size, if it is not the standard one.
        device: Such as "cpu", "cuda" or "cuda:1". By default it is the best one present.
        split: The split to take, where `captions` has several.
        pair_by: What the images' names stand for: "line", "folder", "caption-id", "id" or "file".
        data_options: Settings such as {"data.caption_column": "text"}, which say how the data is read.
        overwrite: Replace files that mirrorlab did not write, or that were changed since.
    """
    named = load_protocol(protocol) if protocol else None
    networks, trained = network_names(network), network_names(trained_with)
    asked = UserOptions(
        networks, trained, real, captions, fit_on, judge, boxes, size, weights, device, save_statistics, overwrite
    )
    if named is not None and named.dataset and size is not None:
        raise InputError(f"The protocol {named.name} fixes the network's input size.")
    reading = as_reading(data_options, split, pair_by)
    files = weights.values() if isinstance(weights, Mapping) else [weights]
    save = _saver(save_statistics, [generated, real, captions, fit_on, boxes, *files], overwrite)
    with tempfile.TemporaryDirectory(prefix="mirrorlab-") as scratch:
        located = locate(generated, real, captions, fit_on, named, reading, Path(scratch))
        layouts = read_boxes(Path(boxes).expanduser()) if boxes is not None else Layouts()
        scorer, statistics_network = _scorer(metrics, asked, located, _given(located, layouts))
        reads_captions = any(task.metric.reads(Input.CAPTIONS) for task in scorer.tasks)
        inputs = open_inputs(located, layouts, with_captions=reads_captions or captions is not None)
        if isinstance(inputs.generated_side, ImageSet):
            inputs = replace(inputs, reference=replace(inputs.reference, samples=len(inputs.generated)))
        if save and statistics_network:
            save(inputs.generated, statistics_network)
        scores = scorer.score(inputs)
    scorer.failures.report(fatal=not (scores or statistics_network))
    _warn_of_training(scorer.tasks, set(map(network_family, trained)))
    return scores


def _scorer(
    metrics: Names, asked: UserOptions, located: LocatedInputs, given: Input
) -> tuple[ImageScorer, FeatureExtractor | None]:
    """With the network on which statistics are saved, if any.

    Every network is loaded before the images are read, so that missing weights are known at once.
    """
    saving = asked.save_statistics is not None
    wanted = _requests(listed(metrics), located, given, saving)
    serving, fitted = _serving(asked, located)
    requests = with_networks(wanted, serving, usual=not metrics)
    used = _networks_of(requests, serving, saving)
    weights = weights_by_network(asked.weights, used, asked.networks) if requests or saving else {}
    judge = asked.judge
    custom = {DAMSM: _no_damsm} | ({GIVEN_JUDGE: lambda: judge} if judge else {})
    loader = NetworkLoader(choose_device(asked.device), weights, _input_sizes(asked, located), custom, ADVICE)
    if idle := [name for name in weights if name not in used]:
        raise InputError(f"Weights are given for {idle[0]}, but these metrics use {', '.join(used) or 'no network'}.")
    published = bool(located.protocol and located.protocol.dataset)
    meeting = [request.network for request in requests if Input.STATISTICS in request.metric.needs]
    chosen = {*asked.networks, *(request.network for request in wanted)}
    for side in (located.generated, located.real):
        if isinstance(side, FidStatistics):
            side.check_origin(meeting, named=published or not chosen.isdisjoint(meeting))
    if not published:
        roles = open_roles(wanted) | ({Role.FEATURES} if saving else set())
        serving = with_stand_ins(serving, roles, loader, asked.networks)
        requests = with_networks(wanted, serving, usual=not metrics)
        used = _networks_of(requests, serving, saving)
    warn_of_unused(asked, requests, used, located)

    families = set(map(network_family, asked.trained_with))
    scorer = ImageScorer(loader, lambda name: network_family(name) in families or None)
    statistics_network = _statistics_network(scorer, located, used[0]) if saving else None
    for request in requests:
        if error := why_impossible(request.metric, given, isinstance(located.generated, ImageSet)):
            scorer.failures.add(request.metric.key, error)
        else:
            scorer.add(request, fit=request.network == fitted)
    nothing_left = not (scorer.tasks or statistics_network)
    scorer.failures.report(fatal=nothing_left)
    if nothing_left:
        raise InputError("Nothing can be scored from this alone: give REAL images, or --captions.")
    return scorer, statistics_network


def _given(located: LocatedInputs, layouts: Layouts) -> Input:
    present = {
        Input.STATISTICS: located.real is not None,
        Input.REAL: isinstance(located.real, ImageSet),
        Input.CAPTIONS: located.captions is not None,
        Input.BOXES: bool(layouts.by_id),
    }
    return Input(sum(kind.value for kind, is_present in present.items() if is_present))


def _serving(asked: UserOptions, located: LocatedInputs) -> tuple[Serving, str | None]:
    """The networks in each role, and the one on which a judge is fitted, if any."""
    weighted = asked.weights if isinstance(asked.weights, Mapping) else ()
    serving = serving_networks(located.protocol, asked.networks, weighted)
    if asked.judge is not None:
        return {**serving, Role.MATCHING: [GIVEN_JUDGE]}, None
    if not fits_a_judge(located) or (asked.fit_on is None and any(map(is_clip_like, asked.networks))):
        return serving, None
    fitted = next((name for name in serving[Role.FEATURES] if name not in INCEPTIONS), "dinov2")
    beside = [] if asked.fit_on is not None or asked.networks else serving[Role.MATCHING]
    return {**serving, Role.MATCHING: [*beside, fitted]}, fitted


def _requests(names: Sequence[str], located: LocatedInputs, given: Input, saving: bool) -> list[Request]:
    """The metrics that are named; else the usual ones that the inputs allow."""
    if names:
        return [_parsed(name) for name in names]
    has_images = isinstance(located.generated, ImageSet)
    usual = [one for one in default_requests(located.protocol) if not why_impossible(one.metric, given, has_images)]
    if saving and located.real is None:  # the folder holds real images, which need no score of their own
        return [request for request in usual if request.metric.needs]
    return usual


def _networks_of(requests: Iterable[Request], serving: Serving, saving: bool) -> list[str]:
    """The first is the one on which statistics are saved, if any are."""
    first = serving[Role.FEATURES][:1] if saving else []
    return list(dict.fromkeys([*first, *(request.network for request in requests if request.network)]))


def _parsed(name: str) -> Request:
    request = parse_request(name, [DAMSM])
    if request is None:
        raise unknown("metric", name, [metric.key for metric in image_metrics()])
    return request


def _input_sizes(asked: UserOptions, located: LocatedInputs) -> Callable[[str], int | None]:
    """--size, or else the protocol's. Files of statistics keep the standard sizes, so that they fit any images.

    SigLIP has one size, which it keeps where it was not named.
    """
    protocol = located.protocol
    with_statistics = asked.save_statistics is not None or isinstance(located.real, FidStatistics)
    if asked.size is not None or protocol is None or with_statistics or not isinstance(located.generated, ImageSet):
        return lambda network: None if network == SIGLIP and SIGLIP not in asked.networks else asked.size
    side = min(located.generated.usual_size())
    return lambda network: protocol.input_size(network, side)


def _no_damsm() -> FeatureExtractor:
    raise WeightsUnavailable("This protocol's judge is DAMSM, which a run holds: use `mirrorlab evaluate`.")


def _warn_of_training(tasks: Iterable[Task], families: set[str]) -> None:
    other = next((name for name in ("dinov2", "clip", "inception") if name not in families), "timm/MODEL")
    for task in tasks:
        if network_family(task.network) in families:
            message = "%s took part in training, which flatters %s. For an independent judge: --network %s."
            log.warning(message, task.network, task.metric.key, other)


def _statistics_network(scorer: ImageScorer, located: LocatedInputs, name: str) -> FeatureExtractor | None:
    """The network on which statistics are saved; None, with a failure, where none can be."""
    network = None
    if not isinstance(located.generated, ImageSet):
        scorer.failures.add("statistics", InputError("They are saved of images, not of other statistics."))
        return None
    with scorer.failures.of("statistics", WeightsUnavailable):
        network = scorer.networks.get(name)
    return network if isinstance(network, FeatureExtractor) else None


def _saver(
    file: str | Path | None, inputs: Iterable[Any], overwrite: bool
) -> Callable[[ImageSet, FeatureExtractor], None] | None:
    """What saves the statistics. A place where they may not go is refused at once, before any work."""
    if file is None:
        return None
    path = Path(file).expanduser()
    if path.suffix.lower() != ".npz":
        raise InputError(f"Statistics are saved as .npz; {file} has another ending.")
    read = [Path(one).expanduser() for one in inputs if isinstance(one, str | os.PathLike)]
    outputs = statistics_output(path, read, overwrite)

    def save(images: ImageSet, network: FeatureExtractor) -> None:
        statistics = FidStatistics.of(images.features(network).vectors, network.protocol)
        outputs.write(path, statistics.to_bytes())
        log.info("Saved the statistics of %d images on %s in %s.", statistics.count, network.name, path)

    return save
