"""What one rater is asked, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass

from mirrorlab.common.files import key_of
from mirrorlab.corpus.examples import Example
from mirrorlab.evaluation.ratings.answers import Source, Study
from mirrorlab.training.randomness import numpy_rng


@dataclass(frozen=True)
class Question:
    token: str  # all that the browser learns of it
    row: int  # of its example
    text: str
    shown: tuple[Source, ...]


def questions_for(study: Study, rater: str, examples: Sequence[Example], most: int) -> list[Question]:
    """No example comes twice, and the two sides, or real and generated, come equally often.

    The order depends on the study and the rater alone, so it outlasts the server.
    """
    rng = numpy_rng("rating", study.key, rater)
    count = min(most, len(examples)) // 2 * 2
    layouts: list[tuple[Source, ...]] = [("run", study.rival), (study.rival, "run")]
    rows = rng.permutation(len(examples))[:count].tolist()
    turns = (rng.permutation(count) % 2).tolist()
    questions = []
    for row, turn in zip(rows, turns, strict=True):
        shown = layouts[turn][: 2 if study.kind == "match" else 1]
        text = examples[row].captions[row % len(examples[row].captions)]
        questions.append(Question(key_of(study.key, rater, row, shown), row, text, shown))
    return questions
