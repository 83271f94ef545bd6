"""The caption metrics by name, each made ready before any is computed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from mirrorlab.corpus.errors import InputError, unknown
from mirrorlab.eval.captions import diversity
from mirrorlab.eval.captions.bleu import bleu
from mirrorlab.eval.captions.cider import DocumentFrequencies, cider
from mirrorlab.eval.captions.pairing import Pairs
from mirrorlab.eval.captions.rouge import rouge_l, rouge_n, rouge_s, rouge_w
from mirrorlab.eval.captions.statistics import Statistics
from mirrorlab.eval.captions.tokens import tokenizer_named

Metric = Callable[[Pairs], dict[str, Statistics]]
"""One metric may give several scores, and may give them another name than the one asked for."""

DEFAULT = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "cider", "cider_d")


@dataclass(frozen=True)
class Resources:
    """What some metrics need besides the captions."""

    frequencies: DocumentFrequencies | None = None
    training: Iterable[str] | None = None


def _bleu(n: int, pairs: Pairs) -> Statistics:
    return bleu(pairs.grams, n)


def _rouge(n: int, pairs: Pairs) -> Statistics:
    return rouge_n(pairs.grams, n)


_PLAIN: dict[str, Callable[[Pairs], Statistics]] = {
    **{f"bleu_{n}": partial(_bleu, n) for n in (1, 2, 3, 4)},
    **{f"rouge_{n}": partial(_rouge, n) for n in (1, 2, 3, 4)},
    "rouge_l": lambda pairs: rouge_l(pairs.grams, pairs.candidates, pairs.references),
    "rouge_w": lambda pairs: rouge_w(pairs.grams, pairs.candidates, pairs.references),
    "rouge_s": lambda pairs: rouge_s(pairs.grams, pairs.candidates, pairs.references),
    "vocabulary": lambda pairs: diversity.vocabulary(pairs.candidates),
    "distinct": lambda pairs: diversity.distinct(pairs.candidates),
    "dangling": lambda pairs: diversity.dangling(pairs.candidates),
    "length": lambda pairs: diversity.length(pairs.candidates),
}


def _ready(name: str, tokenizer: str, resources: Resources) -> Metric:
    if name in _PLAIN:
        return lambda pairs: {name: _PLAIN[name](pairs)}
    if name in ("cider", "cider_d"):
        return lambda pairs: {name: cider(pairs.grams, name == "cider_d", resources.frequencies)}
    if name == "novel":
        if resources.training is None:
            raise InputError("novel needs the training captions.")
        split = tokenizer_named(tokenizer)
        seen = {" ".join(split(caption)) for caption in resources.training}
        return lambda pairs: {name: diversity.novel(pairs.candidates, seen)}
    raise unknown("metric", name, [*_PLAIN, "cider", "cider_d", "novel"])


def prepare(names: Sequence[str] | None, tokenizer: str, resources: Resources) -> Metric:
    metrics = [_ready(name, tokenizer, resources) for name in names or DEFAULT]
    return lambda pairs: {name: found for metric in metrics for name, found in metric(pairs).items()}
