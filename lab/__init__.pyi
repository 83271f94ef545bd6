# lazy_loader reads this file at run time, and takes only relative imports.
# ruff: noqa: TID251, TID252
from .caption.autoregressive import RecurrentCaptioner
from .caption.decoding.state import State
from .common.errors import InputError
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
from .eval.own_metrics import register_metric
from .eval.score import Score
from .evaluation.evaluate import evaluate
from .inference.bulk.files import caption_files
from .inference.captioning import CaptionText
from .inference.model import Model, Round, load
from .runs.plugins import (
    register_captioner,
    register_discriminator,
    register_generator,
    register_loss,
    register_refiner,
)
from .t2i.base.discriminator import Discriminator, Head
from .t2i.base.generator import Generated, Generator
from .train.experiments.run import experiment
from .train.run import run
from .train.trackers import Validation

__version__: str
__all__ = [
    "CaptionText", "Discriminator", "Generated", "Generator", "Head", "InputError", "Model", "RecurrentCaptioner",
    "Round", "Score", "State",
    "Validation", "caption_files", "compare_captions", "document_frequencies", "evaluate", "experiment", "extract",
    "frechet_distance", "inception_score", "kernel_distance", "load", "load_network", "perplexity",
    "precision_recall", "r_precision", "register_captioner", "register_discriminator", "register_generator",
    "register_loss", "register_metric", "register_refiner", "run", "score_captions", "score_each", "score_images",
    "score_references", "vs_similarity",
]  # fmt: skip
