"""Round trips, repeated: how far text and image move from where they began."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mirrorlab.caption.words import FUNCTION_WORDS
from mirrorlab.corpus.vocabulary import tokenize
from mirrorlab.cycles.reading import Reader, Values
from mirrorlab.cycles.trial import ORACLE, Findings, Trial
from mirrorlab.pipeline import Pixels

MEANINGS = {
    "words": "F1 of the content words of the round's caption and of the first text",
    "picture": "cosine of the round's picture and the first picture",
    "objects": "percent of the round's pictures that show just the objects of the start",
}


def overlap(first: str, second: str) -> float:
    """F1 of their words, without English function words unless there are no others."""
    bags = [Counter([w for w in words if w not in FUNCTION_WORDS] or words) for words in map(tokenize, (first, second))]
    return 2 * (bags[0] & bags[1]).total() / max(bags[0].total() + bags[1].total(), 1)


def kept(
    reader: Reader, texts: Sequence[str], origins: Sequence[Pixels], said: Sequence[str], drawn: Sequence[Pixels]
) -> dict[str, Values]:
    """For each case, how much of its first text and its first image is left."""
    return {
        "words": np.array([overlap(*pair) for pair in zip(texts, said, strict=True)]),
        "picture": (reader.vectors(origins) * reader.vectors(drawn)).sum(axis=1),
    }


def _rounds(trial: Trial, texts: Sequence[str], origins: Sequence[Pixels]) -> list[dict[str, Values]]:
    """The run's own generator and captioner make the trips, with the same noise in every round."""
    rounds = []
    said = texts
    for _ in range(trial.options.rounds):
        drawn = trial.draw(said, trial.keys)
        said = trial.own.captions(drawn)
        rounds.append(kept(trial.judge, texts, origins, said, drawn))
        if trial.is_scenes:
            rounds[-1]["objects"] = trial.right(drawn)
    return rounds


def drift(trial: Trial) -> Findings:
    """The scores are those of the last round."""
    described = trial.own.captions(trial.real_for(trial.own))
    starts = {"text": (trial.texts, trial.generated), "picture": (described, trial.real_for(trial.judge))}
    judges = {"words": trial.own.stated(True), "picture": trial.by_judge, "objects": ORACLE}
    found = Findings()
    for start, (texts, origins) in starts.items():
        rounds = _rounds(trial, texts, origins)
        for what, last in rounds[-1].items():
            name = f"from_{start}_{what}"
            judge = {**judges[what], "rounds": len(rounds)}
            found.drift[name] = [float(one[what].mean()) for one in rounds]
            found.scores[name] = trial.score(last, f"{MEANINGS[what]}, in the last round", judge)
    return found
