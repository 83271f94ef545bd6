"""The caption metrics by name. All are made ready before any is computed, so what is missing is said at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mirrorlab.corpus.errors import InputError, log, unknown
from mirrorlab.eval.captions.metrics import diversity
from mirrorlab.eval.captions.metrics.bleu import bleu
from mirrorlab.eval.captions.metrics.cider import DocumentFrequencies, cider
from mirrorlab.eval.captions.metrics.meteor.language import Language, load_language, load_wordnet
from mirrorlab.eval.captions.metrics.meteor.metric import meteor
from mirrorlab.eval.captions.metrics.rouge import rouge_l, rouge_n, rouge_s, rouge_w
from mirrorlab.eval.captions.metrics.scene_graph import SceneGraphs
from mirrorlab.eval.captions.metrics.spice import spice, spice_command
from mirrorlab.eval.captions.metrics.toolkit import toolkit_folder
from mirrorlab.eval.captions.metrics.wordnet import WordNet, installed_dictionary
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.statistics import SentenceStatistics
from mirrorlab.eval.captions.tokenizers.choose import tokenizer_named

Metric = Callable[[PairedCaptions], dict[str, SentenceStatistics]]
"""One metric may give several scores, and may name them otherwise than it was asked for."""


@dataclass(frozen=True)
class Resources:
    """What some metrics need besides the captions."""

    frequencies: DocumentFrequencies | None = None
    training: Iterable[str] | None = None
    meteor_data: str | Path | None = None
    spice_jar: str | Path | None = None

    @property
    def meteor_folder(self) -> Path | None:
        return toolkit_folder("meteor") if self.meteor_data is None else Path(self.meteor_data)


def _is_english(pairs: PairedCaptions) -> bool:
    """False for text that is mostly in another script; other languages in Latin letters pass."""
    sample = [tokens for group in pairs.references[:200] for tokens in group] or pairs.candidates[:200]
    words = [word for tokens in sample for word in tokens]
    return 2 * sum(word[0] <= "\u024f" for word in words) >= len(words)


def _cider(name: str, pairs: PairedCaptions, resources: Resources) -> Metric:
    return lambda pairs: {name: cider(pairs.grams, name == "cider_d", resources.frequencies)}


def _meteor(pairs: PairedCaptions, resources: Resources) -> Metric:
    if not _is_english(pairs):
        language = Language(english=False)
    elif folder := resources.meteor_folder:
        language = load_language(folder)
    else:
        language = Language()
    if language.english and language.metric_name != "meteor":
        log.warning(
            "METEOR lacks language data, so it is reported as %s, which does not compare with published scores. "
            "For METEOR 1.5: pip install 'mirrorlab[meteor]'",
            language.metric_name,
        )
    return lambda pairs: {language.metric_name: meteor(pairs.candidates, pairs.references, language)}


def _novel(pairs: PairedCaptions, resources: Resources) -> Metric:
    if resources.training is None:
        raise InputError("novel needs the training captions (--training).")
    split = tokenizer_named(pairs.tokenizer)
    seen = {" ".join(split(caption)) for caption in resources.training}
    return lambda pairs: {"novel": diversity.novel(pairs.candidates, seen)}


def _scene_graph(pairs: PairedCaptions, resources: Resources) -> Metric:
    if resources.meteor_folder and (wordnet := load_wordnet(resources.meteor_folder)):
        return SceneGraphs(wordnet, "METEOR 1.5's copy")
    if dictionary := installed_dictionary():
        return SceneGraphs(WordNet.from_dictionary(dictionary), "dictionary files")
    raise InputError("scene_graph needs WordNet: pip install 'mirrorlab[meteor]', or name its folder in WNSEARCHDIR.")


def _spice(pairs: PairedCaptions, resources: Resources) -> Metric:
    return partial(spice, command=spice_command(resources.spice_jar))


def _of_order(metric: Callable[..., SentenceStatistics], n: int) -> Callable[[PairedCaptions], SentenceStatistics]:
    return lambda pairs: metric(pairs.grams, n)


_PLAIN: dict[str, Callable[[PairedCaptions], SentenceStatistics]] = {
    **{f"bleu_{n}": _of_order(bleu, n) for n in (1, 2, 3, 4)},
    **{f"rouge_{n}": _of_order(rouge_n, n) for n in (1, 2, 3, 4)},
    "rouge_l": lambda pairs: rouge_l(pairs.grams, pairs.candidates, pairs.references),
    "rouge_w": lambda pairs: rouge_w(pairs.grams, pairs.candidates, pairs.references),
    "rouge_s": lambda pairs: rouge_s(pairs.grams, pairs.candidates, pairs.references),
    "vocabulary": lambda pairs: diversity.vocabulary(pairs.candidates),
    "distinct": lambda pairs: diversity.distinct(pairs.candidates),
    "length": lambda pairs: diversity.length(pairs.candidates),
    "dangling": lambda pairs: diversity.dangling(pairs.candidates),
}
_PREPARED: dict[str, Callable[[PairedCaptions, Resources], Metric]] = {
    "meteor": _meteor,
    "cider": partial(_cider, "cider"),
    "cider_d": partial(_cider, "cider_d"),
    "novel": _novel,
    "scene_graph": _scene_graph,
    "spice": _spice,
}
_USERS_OF = {
    "frequencies": ("cider", "cider_d"),
    "training": ("novel",),
    "meteor_data": ("meteor", "scene_graph"),
    "spice_jar": ("spice",),
}
_ENGLISH_ONLY = ("dangling", "scene_graph", "spice")
_BLEU = ("bleu_1", "bleu_2", "bleu_3", "bleu_4")
_COCO = (*_BLEU, "meteor", "rouge_l", "cider", "cider_d")
_GROUPS = {
    "bleu": _BLEU,
    "coco": _COCO,
    "rouge": tuple(name for name in _PLAIN if name.startswith("rouge")),
    "diversity": ("vocabulary", "distinct", "length", "dangling", "novel"),
    "all": (*_COCO, *_PLAIN, *_PREPARED),
}


def metric_names(asked: Sequence[str], has_training: bool) -> list[str]:
    """Groups spelled out and repeats dropped. `ROUGE-L` is `rouge_l`. A group holds `novel` only where it can work."""
    names: list[str] = []
    for written in asked.split(",") if isinstance(asked, str) else asked:
        name = written.strip().lower().replace("-", "_")
        if name in _GROUPS:
            names += [member for member in _GROUPS[name] if has_training or member != "novel"]
        elif name in _PLAIN or name in _PREPARED:
            names.append(name)
        elif name:
            raise unknown("caption metric", written.strip(), [*_PLAIN, *_PREPARED, *_GROUPS])
    if not names:
        raise InputError("No caption metric was named.")
    return list(dict.fromkeys(names))


class CaptionScorer:
    """The metrics asked for. One that cannot run is left out with a warning, unless it is the last one left."""

    def __init__(self, asked: Sequence[str] | None, pairs: PairedCaptions, resources: Resources) -> None:
        if (saved := resources.frequencies) and saved.tokenizer != pairs.tokenizer:
            raise InputError(f"The frequencies were counted on {saved.tokenizer} tokens, not {pairs.tokenizer}.")
        if asked is None:
            asked = ["coco" if pairs.groups[0] else "diversity", *["novel"] * (resources.training is not None)]
        self.names = metric_names(asked, resources.training is not None)
        for resource, users in _USERS_OF.items():
            if getattr(resources, resource) is not None and not set(users) & set(self.names):
                option = "--" + resource.replace("_", "-")
                log.warning("%s (%s) has no effect without the metric %s.", option, resource, " or ".join(users))
        self._metrics: dict[str, Metric] = {}
        for name in list(self.names):
            try:
                if not pairs.groups[0] and name not in _GROUPS["diversity"]:
                    raise InputError(f"{name} needs references.")
                if name in _ENGLISH_ONLY and not _is_english(pairs):
                    raise InputError(f"{name} is for English captions only.")
                if name in _PREPARED:
                    self._metrics[name] = _PREPARED[name](pairs, resources)
            except InputError as error:
                self._leave_out(name, error)

    def _leave_out(self, name: str, error: InputError) -> None:
        self.names.remove(name)
        if not self.names:
            raise error
        log.warning("Leaving out %s. %s", name, error)

    def __call__(self, pairs: PairedCaptions) -> dict[str, SentenceStatistics]:
        found: dict[str, SentenceStatistics] = {}
        for name in list(self.names):
            try:
                found |= {name: _PLAIN[name](pairs)} if name in _PLAIN else self._metrics[name](pairs)
            except InputError as error:
                self._leave_out(name, error)
        return found
