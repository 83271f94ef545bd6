"""A lab for text-to-image GANs and image captioning on one shared text encoder.

`__all__` is the whole public interface. Names load on first use, so importing the package loads no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mirrorlab.corpus.errors import InputError
    from mirrorlab.eval.captions import compare_captions, score_captions
    from mirrorlab.eval.pictures import score_images
    from mirrorlab.eval.score import Score
    from mirrorlab.evaluation import evaluate
    from mirrorlab.model import Model, Round, load
    from mirrorlab.runs.job import run

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Model",
    "Round",
    "Score",
    "compare_captions",
    "evaluate",
    "load",
    "run",
    "score_captions",
    "score_images",
]
_HOMES = {
    "InputError": "corpus.errors",
    "Model": "model",
    "Round": "model",
    "Score": "eval.score",
    "compare_captions": "eval.captions",
    "evaluate": "evaluation",
    "load": "model",
    "run": "runs.job",
    "score_captions": "eval.captions",
    "score_images": "eval.pictures",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
