"""Abstract scene graphs (Chen et al. 2020): which objects, attributes and relations a caption is to name."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from mirrorlab.caption.object_names import object_names
from mirrorlab.caption.phrases import DETERMINER, OTHER, noun_phrases
from mirrorlab.caption.words import plural
from mirrorlab.corpus.extras.types import Extras, Region, enclosing, name_and_attributes
from mirrorlab.corpus.vocabulary import tokenize

NODES = 10
NO_NODE, OBJECT, ATTRIBUTE, RELATION = range(4)
WHOLE_IMAGE = Extras((Region("object", (0.0, 0.0, 1.0, 1.0)),))


def _attributes(region: Region) -> int:
    return len(name_and_attributes(region.label)[1])


def node_count(graph: Extras) -> int:
    return sum(1 + _attributes(one) for one in graph.objects) + len(graph.relations)


def nodes_of(graph: Extras) -> Tensor:
    """[NODES, 8]: each node's box, its role, its number among its object's attributes, and two nodes that it links.

    An attribute links its object. A relation links its subject and its object, and has the box around both.
    """
    nodes: list[tuple[float, ...]] = []
    places = []
    for one in graph.objects:
        assert one.box is not None
        places.append(len(nodes))
        nodes.append((*one.box, OBJECT, 0, 0, 0))
        nodes += [(*one.box, ATTRIBUTE, n + 1, places[-1], 0) for n in range(_attributes(one))]
    for first, second in ((places[a], places[b]) for a, _, b in graph.relations):
        if max(first, second) < NODES:
            nodes.append((*enclosing(nodes[first][:4], nodes[second][:4]), RELATION, 0, first, second))
    return torch.tensor([*nodes, *[(0, 0, 1, 1, NO_NODE, 0, 0, 0)] * NODES][:NODES], dtype=torch.float32)


def graph_of(caption: str, objects: Sequence[Region], classes: dict[str, int]) -> Extras:
    """Those of the `objects` that the caption names, in its order and with its attributes.

    Neighbours are related unless only "and" or nothing stands between them. `classes` are those of `word_classes`.
    """
    words = tokenize(caption)
    left = list(objects)
    named = list[tuple[slice, Region]]()
    for span in noun_phrases([classes.get(word, OTHER) for word in words]):
        phrase = [word for word in words[span] if classes[word] != DETERMINER]
        if match := next((one for one in left if phrase[-1] in _names_for(one.label)), None):
            left.remove(match)
            named.append((span, replace(match, label=" ".join(phrase))))
    between = (words[first.stop : second.start] for (first, _), (second, _) in pairwise(named))
    relations = tuple((n, " ".join(said), n + 1) for n, said in enumerate(between) if said not in ([], ["and"]))
    return Extras(tuple(one for _, one in named), relations)


def _names_for(label: str) -> set[str]:
    names = {name_and_attributes(name)[0] for name in object_names([label])[0]}
    return names | {*map(plural, names)}
