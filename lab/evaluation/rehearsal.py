"""Finding out before training whether the metrics that are asked for can be had.

The scoring is gone through with the real images in place of generated ones, and with trivial networks.
"""

import zlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from PIL import Image

from mirrorlab.common.errors import InputError, without_notices
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.networks.detectors import Detector
from mirrorlab.eval.images.networks.loader import MetricNetwork, NetworkLoader
from mirrorlab.eval.images.pixels import to_tensor
from mirrorlab.eval.images.protocols import load_protocol
from mirrorlab.eval.images.scorer import ImageScorer, Task
from mirrorlab.eval.metric import Names, own_caption_metrics
from mirrorlab.evaluation.networks import image_scorer
from mirrorlab.evaluation.samples import OUR_PROTOCOL, Samples
from mirrorlab.evaluation.selection import select_metrics
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.data import Data

SIDE = 4
CPU = torch.device("cpu")


def rehearse(pipeline: Pipeline, data: Data, metrics: Names, coming: Collection[str], samples: int) -> None:
    """Raises the first cause for which a metric would be missing. `coming` names the components to be trained."""
    selected = select_metrics(metrics)
    selected.check_parts(coming, second_captioner=False)
    if reasons := selected.impossible(pipeline, data):
        raise InputError("No {}. {}".format(*min(reasons.items())))
    protocol = load_protocol(OUR_PROTOCOL)
    scorer = None
    if selected.images:
        scorer = image_scorer(pipeline, data, protocol, True, selected.images, coming=coming)
        scorer.failures.report(fatal=True)
        scorer = _with_trivial_networks(scorer)
    with without_notices():
        test = Samples(pipeline, data, protocol, scorer, samples, quiet=True)
        if scorer and (real := test.reference.images):
            test.score_images(scorer, real, repeated=lambda: (real.images[:2], [0, 0]))
            scorer.failures.report(fatal=True)
        if built_in := [name for name in selected.captions if name not in own_caption_metrics()]:
            test.score_said([example.captions[0] for example in test.examples], built_in)


def _with_trivial_networks(scorer: ImageScorer) -> ImageScorer:
    """Users' own metrics are left out, since they may count on the true features."""
    tasks = [replace(task, deferred=False) for task in scorer.tasks if isinstance(task.metric.function, str)]
    custom = {task.network: partial(_trivial, scorer, task) for task in scorer.tasks}
    trivial = ImageScorer(NetworkLoader(CPU, custom=custom), lambda name: None)
    trivial.tasks = tasks
    return trivial


def _trivial(scorer: ImageScorer, task: Task) -> MetricNetwork:
    network = None if task.deferred else scorer.networks.get(task.network)
    if isinstance(network, Detector):
        return replace(network, detect=lambda image: set())
    if network is not None and not isinstance(network, FeatureExtractor):
        return network

    def texts(captions: list[str]) -> torch.Tensor:
        seeds = [zlib.crc32(caption.encode(errors="replace")) for caption in captions]
        return torch.from_numpy(np.stack([np.random.default_rng(seed).normal(size=3 * SIDE**2) for seed in seeds]))

    return FeatureExtractor(
        network.name if network else task.network,
        {},
        lambda image: to_tensor(image.resize((SIDE, SIDE), Image.Resampling.BOX)) / 255,
        lambda pixels: (pixels.flatten(1), pixels.flatten(1)),
        CPU,
        has_logits=bool(network and network.has_logits),
        texts=texts,
        cacheable=False,
    )
