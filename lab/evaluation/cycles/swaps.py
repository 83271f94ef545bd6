"""Word-swap stability: one word changes at fixed noise. Did the named thing change, and how much else did?"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mirrorlab.common.errors import log
from mirrorlab.corpus.scenes.oracle import hear, see
from mirrorlab.corpus.scenes.shapes import COLOURS, PLURALS, SHAPES
from mirrorlab.corpus.vocabulary import detokenize, tokenize
from mirrorlab.evaluation.cycles.context import ORACLE, CycleContext, CycleResults
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.t2i.base.extra_input import COLOUR_WORDS
from mirrorlab.training.randomness import numpy_rng

OF_SCENES = (tuple(COLOURS), SHAPES, tuple(PLURALS.values()))
OF_PHOTOGRAPHS = (COLOUR_WORDS,)
MARGIN = 1.25  # of the box around a named thing, in its radii
BY_PIXELS = {"judge": "pixels", "judge_in_training": False}


@dataclass(frozen=True)
class Swap:
    row: int
    old: str
    new: str


def swaps_in(
    texts: Sequence[str], groups: Sequence[Sequence[str]], known: Collection[str], limit: int
) -> Iterator[Swap]:
    """For each text that has a word of a group: one such word, changed for one that the text lacks."""
    words_of = [[word for entry in group for word in tokenize(entry) if word in known] for group in groups]
    for row, text in enumerate(texts):
        words = tokenize(text)[:limit]
        choices = [
            [*words[:at], other, *words[at + 1 :]]
            for at, word in enumerate(words)
            for group in words_of
            for other in group
            if word in group and other not in words
        ]
        if choices:
            yield Swap(row, detokenize(words), detokenize(choices[numpy_rng("swap", row).integers(len(choices))]))


def _renamed(swap: Swap) -> tuple[str, str] | None:
    """The thing's old and new name, if the swap concerns a thing of the scenes."""
    pairs = zip(hear(swap.old).names, hear(swap.new).names, strict=False)
    return next(((old, new) for old, new in pairs if old != new), None)


def appeared(name: str, before: Pixels, after: Pixels) -> bool:
    counts = [sum(thing.name == name for thing in see(pixels)) for pixels in (before, after)]
    return counts[1] > counts[0]


def change_around(name: str, before: Pixels, after: Pixels) -> float | None:
    """Mean change of the pixels outside the things of this name, in percent. None if `before` shows no such thing."""
    things = [thing for thing in see(before) if thing.name == name]
    centres = (np.arange(len(before)) + 0.5) / len(before)
    outside = np.ones(before.shape[:2], bool)
    for thing in things:
        outside &= np.maximum.outer(abs(centres - thing.y), abs(centres - thing.x)) > MARGIN * thing.radius
    return float(np.abs(before.astype(float) - after)[outside].mean() / 2.55) if things and outside.any() else None


def _edges(image: Pixels) -> np.ndarray:
    channels = np.moveaxis(image.astype(float), 2, 0)
    return np.max([ndimage.gaussian_gradient_magnitude(channel, 1) for channel in channels], axis=0)


def change_of_outlines(before: Pixels, after: Pixels) -> float:
    """One minus the correlation of the images' edges, in percent. A new colour alone moves no edge."""
    first, second = (edges - edges.mean() for edges in map(_edges, (before, after)))
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return 100 * float(1 - (first * second).sum() / scale if scale > 1e-9 else not np.allclose(first, second))


def _by_oracle(
    context: CycleContext, names: Sequence[tuple[str, str]], before: list[Pixels], **others: list[Pixels]
) -> CycleResults:
    hits = [100 * appeared(new, *pair) for (_, new), *pair in zip(names, before, others["word"], strict=True)]
    what = "percent of swaps after which the new thing appears"
    found = CycleResults({"swap_success": context.score(hits, what, ORACLE)})
    for cause, after in others.items():
        changes = [change_around(old, *pair) for (old, _), *pair in zip(names, before, after, strict=True)]
        if measured := [change for change in changes if change is not None]:
            what = f"percent by which pixels outside the named thing change with a new {cause}, where it was drawn"
            found.scores[f"swap_rest_by_{cause}"] = context.score(measured, what, ORACLE)
    return found


def _by_captioner(
    context: CycleContext, cases: Sequence[Swap], before: list[Pixels], **others: list[Pixels]
) -> CycleResults:
    old = [swap.old for swap in cases]
    new = [swap.new for swap in cases]
    nll = context.independent.nll
    hits = (nll(before, old) < nll(before, new)) & (nll(others["word"], new) < nll(others["word"], old))
    what = "percent of swaps in which the captioner prefers, for both images, the caption that each was drawn from"
    found = CycleResults({"swap_success": context.score(100 * hits, what, context.independent_protocol)})
    for cause, after in others.items():
        changes = [change_of_outlines(*pair) for pair in zip(before, after, strict=True)]
        what = f"percent by which the outlines change with a new {cause}"
        found.scores[f"swap_rest_by_{cause}"] = context.score(changes, what, BY_PIXELS)
    return found


def swaps(context: CycleContext) -> CycleResults:
    groups = context.options.swaps or (OF_SCENES if context.is_scenes else OF_PHOTOGRAPHS)
    prompts = context.pipeline.prompts
    cases = list(swaps_in(context.texts, groups, set(prompts.vocabulary.words), prompts.max_words))
    if not cases:
        log.warning("No test caption has a word to swap, so none is swapped. Name groups of words that they use.")
        return CycleResults()
    old = [swap.old for swap in cases]
    keys = [context.keys[swap.row] for swap in cases]
    before = context.generate(old, keys)
    word = context.generate([swap.new for swap in cases], keys)
    noise = context.generate(old, [(key, "other") for key in keys])
    names = [name for swap in cases if context.is_scenes and (name := _renamed(swap))]
    if len(names) == len(cases):
        return _by_oracle(context, names, before, word=word, noise=noise)
    return _by_captioner(context, cases, before, word=word, noise=noise)
