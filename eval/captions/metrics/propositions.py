"""What a caption states, read off its dependency parse: (object), (object, attribute), (subject, relation, object)."""

from collections.abc import Iterator
from typing import Any

Token = Any  # spaCy's, which is optional
Proposition = tuple[str, ...]

NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_SPELLED = {str(number): word for number, word in enumerate(NUMBERS, 1)}
_QUANTITIES = frozenset(["group", "couple", "bunch", "pair", "lot", "number", "herd", "flock", "variety", "set"])
_PLACES = frozenset(["front", "top", "back"])  # in "in front of" these are part of a preposition
_MODIFIERS = ("amod", "compound", "nummod", "nmod")


def _lemma(token: Token) -> str:
    lemma = token.lemma_.lower()
    return _SPELLED.get(lemma, lemma)


def _children(token: Token, *relations: str) -> list[Token]:
    return [child for child in token.children if child.dep_ in relations]


def _with_conjuncts(tokens: list[Token]) -> list[Token]:
    return [each for token in tokens for each in (token, *_with_conjuncts(_children(token, "conj")))]


def _after_of(token: Token) -> list[Token]:
    return [noun for link in _children(token, "prep") if link.lower_ == "of" for noun in _children(link, "pobj")]


def _is_link(token: Token) -> bool:
    """Whether a noun only leads to another: "a group of", "on top of"."""
    bare_place = token.lower_ in _PLACES and token.dep_ == "pobj" and not _children(token, "det")
    return (bare_place or _lemma(token) in _QUANTITIES) and bool(_after_of(token))


def _things(tokens: list[Token]) -> list[Token]:
    """The nouns that these tokens and their conjuncts stand for."""
    things = []
    for token in _with_conjuncts(tokens):
        if _is_link(token):
            things += _things(_after_of(token))
        elif token.pos_ in ("NOUN", "PROPN"):
            things.append(token)
    return things


def _subjects(verb: Token) -> list[Token]:
    if named := _things(_children(verb, "nsubj", "nsubjpass")):
        return named
    if verb.dep_ == "ROOT":
        return []
    if verb.head.pos_ in ("NOUN", "PROPN"):
        return _things([verb.head]) if _is_link(verb.head) else [verb.head]
    return _subjects(verb.head)


def _prepositions(head: Token) -> Iterator[tuple[str, Token]]:
    """Each preposition that hangs from `head`, with its object."""
    for link in _children(head, "prep", "agent", "dative", "advmod"):
        for target in _children(link, "pobj"):
            name = f"{link.lower_} {target.lower_} of" if target.lower_ in _PLACES and _is_link(target) else link.lower_
            yield from ((name, thing) for thing in _things([target]))
        yield from _prepositions(link)


def _of_noun(noun: Token) -> Iterator[Proposition]:
    if _is_link(noun):
        for thing in _things(_after_of(noun)):
            if _lemma(noun) in _QUANTITIES:
                yield _lemma(thing), _lemma(noun)
            yield from ((_lemma(thing), name, _lemma(other)) for name, other in _prepositions(noun) if name != "of")
        return
    name = _lemma(noun)
    yield (name,)
    yield from ((name, _lemma(word)) for word in _with_conjuncts(_children(noun, *_MODIFIERS)))
    yield from ((_lemma(owner), "have", name) for owner in _things(_children(noun, "poss")))
    yield from ((name, relation, _lemma(other)) for relation, other in _prepositions(noun))


def _of_verb(verb: Token) -> Iterator[Proposition]:
    action = _lemma(verb)
    copula = _lemma(verb) == "be"
    targets = [(action, thing) for thing in _things(_children(verb, "dobj"))]
    targets += [(name if copula else f"{action} {name}", thing) for name, thing in _prepositions(verb)]
    qualities = [_lemma(word) for word in _with_conjuncts(_children(verb, "acomp")) if word.pos_ != "VERB"]
    if not (targets or copula):
        qualities.append(action)
    for subject in map(_lemma, _subjects(verb)):
        yield from ((subject, relation, _lemma(thing)) for relation, thing in targets)
        yield from ((subject, quality) for quality in qualities)


def propositions(sentence: Any) -> list[Proposition]:
    found: list[Proposition] = []
    for token in sentence:
        if token.dep_ in _MODIFIERS or token.dep_ in ("aux", "auxpass"):
            continue
        if token.pos_ in ("NOUN", "PROPN"):
            found += _of_noun(token)
        elif token.pos_ in ("VERB", "AUX"):
            found += _of_verb(token)
    return found
