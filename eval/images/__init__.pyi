# lazy_loader reads this file at run time, and takes only relative imports.
# ruff: noqa: TID251, TID252
from .features import ExtractedFeatures, FeatureExtractor, extract
from .inputs.statistics import FidStatistics
from .metrics.clip_score import clip_scores
from .metrics.cmmd import cmmd
from .metrics.density_coverage import density_coverage
from .metrics.fid import frechet_distance
from .metrics.gan_train import classifier_scores
from .metrics.inception_score import inception_score
from .metrics.kid import kernel_distance
from .metrics.lpips import lpips_diversity
from .metrics.precision_recall import precision_recall
from .metrics.r_precision import r_precision
from .metrics.scene_fid import object_crops
from .metrics.soa import object_accuracy
from .metrics.swd import sliced_wasserstein
from .metrics.vs_similarity import vs_similarity
from .networks.backbones import load_network, score_name
from .networks.detectors import Detector, load_detector
from .networks.fitted_judge import FittedJudge, fit_judge
from .networks.lpips import load_lpips
from .networks.weights import WeightsUnavailable
from .protocols import Protocol, load_protocol, protocol_names
from .scoring import score_images

__all__ = [
    "Detector",
    "ExtractedFeatures",
    "FeatureExtractor",
    "FidStatistics",
    "FittedJudge",
    "Protocol",
    "WeightsUnavailable",
    "classifier_scores",
    "clip_scores",
    "cmmd",
    "density_coverage",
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
