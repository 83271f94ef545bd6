"""An F-score over the objects, attributes and relations that captions state.

It follows the idea of SPICE with spaCy's parser and rules of its own, so its values are not SPICE's.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from mirrorlab.common.errors import InputError
from mirrorlab.eval.captions.metrics.meteor.language import load_wordnet
from mirrorlab.eval.captions.metrics.propositions import NUMBERS, Proposition, propositions
from mirrorlab.eval.captions.metrics.wordnet import WordNet, installed_dictionary
from mirrorlab.eval.captions.pairing import PairedCaptions
from mirrorlab.eval.captions.resources import Resources
from mirrorlab.eval.captions.statistics import SentenceStatistics, mean_of

_MODEL = "en_core_web_sm"
_COLOURS = frozenset(
    [
        *("black", "white", "grey", "gray", "red", "orange", "yellow", "green", "blue", "purple", "violet", "pink"),
        *("brown", "tan", "beige", "gold", "golden", "silver", "maroon", "teal", "turquoise", "cyan", "magenta"),
    ]
)
_SIZES = frozenset(["big", "large", "huge", "giant", "small", "little", "tiny", "tall", "short", "long", "wide"])
_CATEGORIES: dict[str, Callable[[Proposition], bool]] = {
    "scene_graph": lambda stated: True,
    "scene_graph_object": lambda stated: len(stated) == 1,
    "scene_graph_attribute": lambda stated: len(stated) == 2,
    "scene_graph_relation": lambda stated: len(stated) == 3,
    "scene_graph_colour": lambda stated: len(stated) == 2 and stated[1] in _COLOURS,
    "scene_graph_count": lambda stated: len(stated) == 2 and (stated[1] in NUMBERS or stated[1].isdigit()),
    "scene_graph_size": lambda stated: len(stated) == 2 and stated[1] in _SIZES,
}


class SceneGraphs:
    def __init__(self, wordnet: WordNet, source: str) -> None:
        """`source` names where `wordnet` came from, for the protocol."""
        try:
            import spacy

            self._parser = spacy.load(_MODEL, exclude=["ner"])
        except ImportError as error:
            raise InputError("scene_graph needs spaCy: pip install 'mirrorlab[spice]'") from error
        except OSError as error:
            raise InputError(f"scene_graph needs spaCy's English model: python -m spacy download {_MODEL}") from error
        self._synsets = wordnet.synsets
        self._parsed: dict[str, list[Proposition]] = {}
        self._protocol = {
            "variant": "scene-graph F1, rules 1 (not SPICE)",
            "parser": f"{_MODEL} {self._parser.meta['version']}",
            "wordnet": source,
        }

    def _same(self, first: Proposition, second: Proposition) -> bool:
        return len(first) == len(second) and all(
            a == b or not self._synsets(a).isdisjoint(self._synsets(b)) for a, b in zip(first, second, strict=True)
        )

    def _graph(self, texts: Iterable[str]) -> list[list[Proposition]]:
        """What the texts state together; each item lists the wordings of one statement."""
        graph: list[list[Proposition]] = []
        for stated in sorted({stated for text in texts for stated in self._parsed[text]}):
            wordings = next((known for known in graph if self._same(known[0], stated)), None)
            if wordings is None:
                graph.append([stated])
            else:
                wordings.append(stated)
        return graph

    def _f_scores(self, candidate: str, references: Sequence[str]) -> list[float]:
        """One for each category; NaN where the references state nothing of that kind."""
        ours = self._graph([candidate])
        theirs = self._graph(references)
        links = [
            (i, j)
            for i, first in enumerate(ours)
            for j, second in enumerate(theirs)
            if any(self._same(a, b) for a in first for b in second)
        ]
        scores = []
        for belongs in _CATEGORIES.values():
            said, true = ({n for n, item in enumerate(graph) if any(map(belongs, item))} for graph in (ours, theirs))
            within = [(i, j) for i, j in links if i in said and j in true]
            hits = min(len({i for i, _ in within}), len({j for _, j in within}))
            scores.append(2 * hits / (len(said) + len(true)) if true else math.nan)
        return [0.0 if math.isnan(scores[0]) else scores[0], *scores[1:]]

    def __call__(self, pairs: PairedCaptions) -> dict[str, SentenceStatistics]:
        candidates = [_sentence(tokens) for tokens in pairs.candidates]
        references = [[_sentence(tokens) for tokens in group] for group in pairs.references]
        new = [text for text in dict.fromkeys(chain(candidates, *references)) if text not in self._parsed]
        self._parsed.update(zip(new, map(propositions, self._parser.pipe(new, batch_size=256)), strict=True))
        columns = zip(*map(self._f_scores, candidates, references), strict=True)
        return {
            name: mean_of(list(column), self._protocol)
            for name, column in zip(_CATEGORIES, columns, strict=True)
            if not all(map(math.isnan, column))
        }


def _sentence(tokens: Sequence[str]) -> str:
    """Tokens as the kind of sentence that the parser learned from, whatever the caption's case and punctuation."""
    return " ".join(token for token in tokens if not token.startswith("-")).capitalize() + "."


def prepare(pairs: PairedCaptions, resources: Resources) -> dict[str, SceneGraphs]:
    if resources.meteor_folder and (wordnet := load_wordnet(resources.meteor_folder)):
        return {"graphs": SceneGraphs(wordnet, "METEOR 1.5's copy")}
    if dictionary := installed_dictionary():
        return {"graphs": SceneGraphs(WordNet.from_dictionary(dictionary), "dictionary files")}
    raise InputError("scene_graph needs WordNet: pip install 'mirrorlab[meteor]', or name its folder in WNSEARCHDIR.")


def compute(pairs: PairedCaptions, graphs: SceneGraphs) -> dict[str, SentenceStatistics]:
    return graphs(pairs)
