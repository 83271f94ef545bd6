"""Each metric of `score_images`, computed from passes that all of them share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mirrorlab.corpus.errors import InputError, log
from mirrorlab.eval.images.features import ExtractedFeatures, FeatureExtractor, extract
from mirrorlab.eval.images.inputs.boxes import Layouts
from mirrorlab.eval.images.inputs.pairing import NameIndex, Pairing, sample_group
from mirrorlab.eval.images.inputs.read import Inputs
from mirrorlab.eval.images.inputs.sets import ImageSet, framed, inspected, of_examples
from mirrorlab.eval.images.inputs.statistics import FidStatistics
from mirrorlab.eval.images.metrics.clip_score import clip_scores_of, clip_texts
from mirrorlab.eval.images.metrics.fid import frechet_distance
from mirrorlab.eval.images.metrics.gan_train import classifier_scores
from mirrorlab.eval.images.metrics.inception_score import inception_score
from mirrorlab.eval.images.metrics.kid import kernel_distance
from mirrorlab.eval.images.metrics.lpips import lpips_diversity
from mirrorlab.eval.images.metrics.precision_recall import precision_recall
from mirrorlab.eval.images.metrics.r_precision import r_precision
from mirrorlab.eval.images.metrics.scene_fid import object_crops
from mirrorlab.eval.images.metrics.soa import object_accuracy, object_of_folder
from mirrorlab.eval.images.metrics.swd import sliced_wasserstein
from mirrorlab.eval.images.metrics.vs_similarity import vs_similarity
from mirrorlab.eval.images.networks.backbones import network_suffix, score_name
from mirrorlab.eval.images.networks.fitted_judge import FittedJudge, fit_judge
from mirrorlab.eval.score import Score

Scores = dict[str, Score]
FITTING_IMAGES = 10_000
FITTING_CAPTIONS = 3


@dataclass
class Work:
    """The inputs, and the passes that have been made over them. `sentences` is set when the judge is to be fitted."""

    inputs: Inputs
    boxes: Layouts
    sentences: Any = None
    _passes: dict[tuple[str, str], ExtractedFeatures] = field(default_factory=dict)
    _judge: FittedJudge | None = None

    def images(self, side: str) -> ImageSet:
        found = getattr(self.inputs, side)
        if not isinstance(found, ImageSet):
            raise InputError(f"It needs {side} images{'' if found is None else ', not their statistics'}.")
        return found

    def pairing(self) -> Pairing:
        if self.inputs.pairing is None:
            raise InputError("It needs the images' captions: give --captions.")
        return self.inputs.pairing

    def features(self, side: str, network: FeatureExtractor) -> ExtractedFeatures:
        if (side, network.name) not in self._passes:
            self._passes[side, network.name] = extract(network, self.images(side).images, cache=side == "real")
        return self._passes[side, network.name]

    def reference(self) -> dict[str, Any]:
        real = self.inputs.real
        digest = real.digest() if real is not None else None
        return {"reference": self.inputs.real_title, "reference_digest": digest}

    def judge(self, network: FeatureExtractor) -> FittedJudge:
        """Fitted on training pairs that are not among those being scored."""
        if self._judge is None:
            scored = NameIndex(pair.source for pair in self.pairing().pairs if pair.source)
            examples = [example for example in self.inputs.training if scored.find(example.id) is None]
            examples = examples[:: -(-len(examples) // FITTING_IMAGES) or 1]
            if not examples:
                raise InputError(
                    "Every training pair is among those being scored, which leaves none to fit a judge on."
                )
            found = of_examples("the judge's training pairs", examples)
            if (protocol := self.inputs.protocol) is not None:
                found = framed(
                    found, partial(protocol.frame, generated_size=min(self.images("generated").usual_size()))
                )
            found = inspected(found)
            captions = {e.id: e.captions[:FITTING_CAPTIONS] for e in examples}
            vectors = extract(network, found.images, cache=True).vectors
            self._judge = fit_judge(vectors, [captions[name] for name in found.names], encoder=self.sentences)
        return self._judge


def _fid(work: Work, network: FeatureExtractor) -> Scores:
    given = {"generated": work.inputs.generated, "real": work.inputs.real}
    saved = {side: found for side, found in given.items() if isinstance(found, FidStatistics)}
    for statistics in saved.values():
        check_statistics(statistics, network)
    ours, theirs = (saved[side] if side in saved else work.features(side, network).vectors for side in given)
    stated = {**network.protocol, **work.reference()}
    score = frechet_distance(ours, theirs, protocol=stated)
    if saved and not score.value:
        log.warning("The statistics are those of the very images that they are compared with.")
    return {score_name("fid", network): score}


def check_statistics(statistics: FidStatistics, network: FeatureExtractor) -> None:
    if not statistics.protocol:
        log.warning("The .npz file does not say which network or images made it; %s is assumed.", network.name)
    for key in ("weights", "resize", "size"):
        ours = network.protocol.get(key)
        if (theirs := statistics.protocol.get(key, ours)) != ours:
            raise InputError(
                f"The statistics were made with {statistics.protocol.get('network')} and {key} {theirs}; "
                f"{network.name} here has {key} {ours}."
            )


def _inception_score(work: Work, network: FeatureExtractor) -> Scores:
    if not network.has_logits:
        raise InputError(f"{network.name} is no classifier; use inception, resnet50 or a timm model.")
    score = inception_score(work.features("generated", network).logits, protocol=network.protocol)
    real = work.inputs.real
    if isinstance(real, ImageSet) and len(real) >= score.protocol["splits"]:
        score = replace(score, real=inception_score(work.features("real", network).logits).value)
    return {score_name("is", network): score}


def _both(work: Work, network: FeatureExtractor) -> tuple[np.ndarray, np.ndarray]:
    return work.features("generated", network).vectors, work.features("real", network).vectors


def _kid(work: Work, network: FeatureExtractor) -> Scores:
    score = kernel_distance(*_both(work, network), protocol={**network.protocol, **work.reference()})
    return {score_name("kid", network): score}


def _precision_recall(work: Work, network: FeatureExtractor) -> Scores:
    precision, recall = precision_recall(*_both(work, network), protocol={**network.protocol, **work.reference()})
    return {score_name("precision", network): precision, score_name("recall", network): recall}


def _gan_train(work: Work, network: FeatureExtractor) -> Scores:
    """Within each class, real images go in turn to the classifier's training and to its test."""
    ours = work.images("generated").labels
    theirs = work.images("real").labels
    if None in ours or None in theirs:
        raise InputError("It needs both sets in one sub-folder per class.")
    generated, real = _both(work, network)
    order = sorted(range(len(theirs)), key=lambda index: str(theirs[index]))
    train, test = ((real[order[start::2]], [theirs[index] for index in order[start::2]]) for start in (0, 1))
    scores = classifier_scores((generated, ours), train, test, protocol={**network.protocol, **work.reference()})
    return {f"{name}_{network_suffix(network.name)}": s for name, s in scores.items()}


def _scene_fid(work: Work, network: FeatureExtractor) -> Scores:
    boxes = work.boxes.by_id
    by_id = NameIndex(boxes)
    by_file = NameIndex(work.boxes.ids)
    vectors = []

    def find(name: str) -> str | None:
        return work.boxes.ids[file] if (file := by_file.find(name)) else by_id.find(name)

    for side in ("generated", "real"):
        found = work.images(side)
        names = dict(enumerate(found.names))
        if side == "generated" and work.inputs.pairing is not None:
            names |= {pair.image: pair.source for pair in work.inputs.pairing.pairs if pair.source}
        keys = {place: key for place, name in names.items() if (key := find(name)) is not None}
        if not keys:
            raise InputError(f"No {side} image is named like an image of the boxes file.")
        if len(keys) < len(found):
            log.warning("SceneFID leaves out %d %s images that have no layout.", len(found) - len(keys), side)
        crops = object_crops((found.images[place] for place in keys), (boxes[key] for key in keys.values()))
        vectors.append(extract(network, crops, cache=side == "real").vectors)
    stated = {**network.protocol, **work.reference(), "of": "object crops at 224 px"}
    return {score_name("scene_fid", network): frechet_distance(vectors[0], vectors[1], protocol=stated)}


def _swd(work: Work, _: None) -> Scores:
    ours = work.images("generated")
    theirs = work.images("real")
    return sliced_wasserstein(ours.images, theirs.images, protocol=work.reference())


def _lpips(work: Work, network: Any) -> Scores:
    found = work.images("generated")
    groups = [sample_group(name) for name in found.names]
    for pair in work.inputs.pairing.pairs if work.inputs.pairing else ():
        groups[pair.image] = pair.caption
    score = lpips_diversity(network, found.images, groups if len(set(groups)) < len(groups) else None)
    return {"lpips" if network.name == "alex" else f"lpips_{network.name}": score}


def _against_captions(work: Work, network: FeatureExtractor, measure: Callable[[np.ndarray], Score]) -> Score:
    """`measure` of the paired images' vectors, and of the real images with the same captions where known."""
    score = measure(work.features("generated", network).vectors[[pair.image for pair in work.pairing().pairs]])
    twins = work.inputs.twins()
    real = measure(work.features("real", network).vectors[twins]).value if twins else None
    return replace(score, protocol={**score.protocol, "paired_by": work.pairing().by}, real=real)


def _judged(name: str, work: Work, network: FeatureExtractor) -> Scores:
    captions = [pair.caption for pair in work.pairing().pairs]
    judge = work.judge(network) if work.sentences is not None else None
    texts = judge.texts(captions) if judge else clip_texts(network, captions)
    stated = {**network.protocol, **(judge.protocol if judge else {"judge": network.name})}
    labels, origin = work.inputs.negative_labels()
    negatives = (work.inputs.protocol and work.inputs.protocol.negatives) or 99

    def measure(vectors: np.ndarray) -> Score:
        images = judge.images(vectors) if judge else vectors
        if name == "vs_similarity":
            return vs_similarity(images, texts, protocol=stated)
        return r_precision(images, texts, labels, negatives=negatives, protocol={**stated, "negatives_from": origin})

    suffix = "" if network.name == "damsm" else f"_{network_suffix(network.name)}"
    return {name + suffix: _against_captions(work, network, measure)}


def _clip_score(work: Work, network: FeatureExtractor) -> Scores:
    captions = [pair.caption for pair in work.pairing().pairs]
    return {
        "clip_score": _against_captions(work, network, lambda v: clip_scores_of(network, v, captions)["clip_score"])
    }


def _soa(work: Work, detector: Any) -> Scores:
    found = work.images("generated")
    by_folder = [object_of_folder(name) for name in found.names]
    real: Sequence[float | None] = None, None
    if any(by_folder):
        scores = object_accuracy(detector, found.images, by_folder, protocol={"objects_from": "folders"})
    else:
        pairs = work.pairing().pairs
        stated = {"objects_from": "captions", "paired_by": work.pairing().by}
        captions = [pair.caption for pair in pairs]
        scores = object_accuracy(detector, [found.images[pair.image] for pair in pairs], captions, protocol=stated)
        if twins := work.inputs.twins():
            images = [work.images("real").images[twin] for twin in twins]
            real = [score.value for score in object_accuracy(detector, images, captions)]
    suffix = "" if detector.name == "yolo" else f"_{detector.name}"
    return {f"soa_{kind}{suffix}": replace(s, real=r) for kind, s, r in zip("ci", scores, real, strict=True)}


STEPS: Mapping[str, Callable[[Work, Any], Scores]] = {
    "fid": _fid,
    "is": _inception_score,
    "kid": _kid,
    "precision_recall": _precision_recall,
    "gan_train": _gan_train,
    "scene_fid": _scene_fid,
    "swd": _swd,
    "lpips": _lpips,
    "r_precision": partial(_judged, "r_precision"),
    "vs_similarity": partial(_judged, "vs_similarity"),
    "clip_score": _clip_score,
    "soa": _soa,
}
