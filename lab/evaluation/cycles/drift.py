"""Round trips, repeated: how far text and image move from where they began."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mirrorlab.caption.words import FUNCTION_WORDS
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.evaluation.cycles.captioner import RunCaptioner, Values
from mirrorlab.evaluation.cycles.context import ORACLE, CycleContext, CycleResults
from mirrorlab.runs.conditioning.generator import Pixels

DESCRIPTIONS = {
    "words": "F1 of the content words of the round's caption and of the first text",
    "picture": "cosine of the round's image and the first image",
    "objects": "percent of the round's images that show just the objects of the start",
}


def overlap(first: str, second: str) -> float:
    """F1 of their words, without English function words unless there are no others."""
    bags = [Counter([w for w in words if w not in FUNCTION_WORDS] or words) for words in map(tokenize, (first, second))]
    return 2 * (bags[0] & bags[1]).total() / max(bags[0].total() + bags[1].total(), 1)


def kept(
    captioner: RunCaptioner,
    texts: Sequence[str],
    origins: Sequence[Pixels],
    captions: Sequence[str],
    generated: Sequence[Pixels],
) -> dict[str, Values]:
    """For each case, how much of its first text and its first image is left."""
    return {
        "words": np.array([overlap(*pair) for pair in zip(texts, captions, strict=True)]),
        "picture": (captioner.vectors(origins) * captioner.vectors(generated)).sum(axis=1),
    }


def _rounds(context: CycleContext, texts: Sequence[str], origins: Sequence[Pixels]) -> list[dict[str, Values]]:
    """The run's own generator and captioner make the trips, with the same noise in every round."""
    rounds = []
    captions = texts
    for _ in range(context.options.rounds):
        generated = context.generate(captions, context.keys)
        captions = context.own.captions(generated)
        rounds.append(kept(context.independent, texts, origins, captions, generated))
        if context.is_scenes:
            rounds[-1]["objects"] = context.oracle_accuracy(generated)
    return rounds


def drift(context: CycleContext) -> CycleResults:
    """The scores are those of the last round."""
    described = context.own.captions(context.real_for(context.own))
    starts = {"text": (context.texts, context.generated), "picture": (described, context.real_for(context.independent))}
    judges = {"words": context.own.protocol(True), "picture": context.independent_protocol, "objects": ORACLE}
    found = CycleResults()
    for start, (texts, origins) in starts.items():
        rounds = _rounds(context, texts, origins)
        for what, last in rounds[-1].items():
            name = f"from_{start}_{what}"
            judge = {**judges[what], "rounds": len(rounds)}
            found.drift[name] = [float(one[what].mean()) for one in rounds]
            found.scores[name] = context.score(last, f"{DESCRIPTIONS[what]}, in the last round", judge)
    return found
