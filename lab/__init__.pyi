# lazy_loader reads this file at run time, and takes only relative imports.
# ruff: noqa: TID251, TID252
from .corpus.errors import InputError
from .eval.captions import (
    compare_captions,
    document_frequencies,
    perplexity,
    score_captions,
    score_each,
    score_references,
)
from .eval.images import (
    extract,
    frechet_distance,
    inception_score,
    kernel_distance,
    load_network,
    precision_recall,
    r_precision,
    score_images,
    vs_similarity,
)
from .eval.score import Score
from .evaluation.evaluate import evaluate
from .experiments.run import experiment
from .model import Model, Round, load
from .t2i.plugins import register_loss, register_refiner
from .train.run import run

__all__ = [
    "InputError", "Model", "Round", "Score", "compare_captions", "document_frequencies", "evaluate", "experiment",
    "extract", "frechet_distance", "inception_score", "kernel_distance", "load", "load_network", "perplexity",
    "precision_recall", "r_precision", "register_loss", "register_refiner", "run", "score_captions", "score_each",
    "score_images", "score_references", "vs_similarity",
]  # fmt: skip
