# lazy_loader reads this file at run time, and takes only relative imports.
# ruff: noqa: TID251, TID252
from .classes import classifier_scores, inception_score
from .clipscore import clip_scores
from .detectors import Detector, load_detector
from .diversity import load_lpips, lpips_diversity
from .features import Features, extract
from .frechet import Statistics, frechet_distance
from .judge import FittedJudge, fit_judge
from .kernel import kernel_distance
from .matching import r_precision, vs_similarity
from .neighbours import precision_recall
from .networks import Network, load_network, score_name
from .objects import object_accuracy, object_crops
from .protocols import Protocol, load_protocol, protocol_names
from .scoring import score_images
from .wasserstein import sliced_wasserstein
from .weights import WeightsUnavailable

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
