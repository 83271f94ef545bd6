"""Scores of generated pictures. Names are imported on first use, so importing this package loads no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mirrorlab.eval.pictures.classes import classifier_scores, inception_score
    from mirrorlab.eval.pictures.clipscore import clip_scores
    from mirrorlab.eval.pictures.detectors import Detector, load_detector
    from mirrorlab.eval.pictures.diversity import load_lpips, lpips_diversity
    from mirrorlab.eval.pictures.features import Features, extract
    from mirrorlab.eval.pictures.frechet import Statistics, frechet_distance
    from mirrorlab.eval.pictures.judge import FittedJudge, fit_judge
    from mirrorlab.eval.pictures.kernel import kernel_distance
    from mirrorlab.eval.pictures.matching import r_precision, vs_similarity
    from mirrorlab.eval.pictures.neighbours import precision_recall
    from mirrorlab.eval.pictures.networks import Network, load_network, score_name
    from mirrorlab.eval.pictures.objects import object_accuracy, object_crops
    from mirrorlab.eval.pictures.protocols import Protocol, load_protocol, protocol_names
    from mirrorlab.eval.pictures.scoring import score_images
    from mirrorlab.eval.pictures.wasserstein import sliced_wasserstein
    from mirrorlab.eval.pictures.weights import WeightsUnavailable

__all__ = [
    "Detector",
    "Features",
    "FittedJudge",
    "Network",
    "Protocol",
    "Statistics",
    "WeightsUnavailable",
    "classifier_scores",
    "clip_scores",
    "extract",
    "fit_judge",
    "frechet_distance",
    "inception_score",
    "kernel_distance",
    "load_detector",
    "load_lpips",
    "load_network",
    "load_protocol",
    "lpips_diversity",
    "object_accuracy",
    "object_crops",
    "precision_recall",
    "protocol_names",
    "r_precision",
    "score_images",
    "score_name",
    "sliced_wasserstein",
    "vs_similarity",
]
_MODULES = {
    "classes": ("classifier_scores", "inception_score"),
    "clipscore": ("clip_scores",),
    "detectors": ("Detector", "load_detector"),
    "diversity": ("lpips_diversity", "load_lpips"),
    "features": ("Features", "extract"),
    "frechet": ("Statistics", "frechet_distance"),
    "judge": ("FittedJudge", "fit_judge"),
    "kernel": ("kernel_distance",),
    "matching": ("r_precision", "vs_similarity"),
    "neighbours": ("precision_recall",),
    "networks": ("Network", "load_network", "score_name"),
    "objects": ("object_accuracy", "object_crops"),
    "protocols": ("Protocol", "load_protocol", "protocol_names"),
    "scoring": ("score_images",),
    "wasserstein": ("sliced_wasserstein",),
    "weights": ("WeightsUnavailable",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
