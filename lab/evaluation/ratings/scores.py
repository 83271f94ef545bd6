"""What the answers come to: one score for each question that a study asks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mirrorlab.common.errors import log
from mirrorlab.eval.score import Score
from mirrorlab.evaluation.ratings import ANSWERS
from mirrorlab.evaluation.ratings.answers import Answer, generator_of, read_answers
from mirrorlab.evaluation.ratings.intervals import METHOD, clustered_share

PREFIX = "human_"
VARIANTS = {
    "match": "forced choice between two images",
    "hype": "HYPE-infinity, without qualification, feedback or pay",
}


@dataclass(frozen=True)
class RatingScore:
    title: str
    score: Score  # in percent
    answers: int
    raters: int


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _rating_score(
    title: str, answers: Sequence[Answer], hits: Sequence[bool], weights: Sequence[float] = ()
) -> RatingScore:
    study = answers[0].study
    raters = [answer.rater for answer in answers]
    questions = [(answer.example, frozenset(answer.shown)) for answer in answers]
    share, (low, high) = clustered_share(hits, weights or [1.0] * len(hits), raters, questions)
    people = len(set(raters))
    notes = [f"{_counted(len(answers), 'answer')} by {_counted(people, 'rater')}."]
    protocol = {
        "variant": VARIANTS[study.kind],
        "against": study.other.generator if study.other else "real",
        "examples": study.examples,
        "picture_size": study.size,
        "interval": METHOD,
        "notes": [*notes, "The interval speaks for this one rater alone."] if people == 1 else notes,
    }
    return RatingScore(title, Score(100 * share, protocol, (100 * low, 100 * high)), len(answers), people)


def _match(answers: Sequence[Answer]) -> Iterator[tuple[str, RatingScore]]:
    other = answers[-1].study.other
    wins = [answer.shown[answer.choice == "right"] == "run" for answer in answers]
    title = f"Matches the text better than {other.name if other else 'the real image'}"
    yield f"match_vs_{f'run_{other.name}' if other else 'real'}", _rating_score(title, answers, wins)


def _mistaken(answers: Sequence[Answer]) -> list[bool]:
    return [(answer.choice == "real") != (answer.shown == ("real",)) for answer in answers]


def _hype(answers: Sequence[Answer]) -> Iterator[tuple[str, RatingScore]]:
    """Real and generated images weigh half each, also where a rater stopped early."""
    counts = Counter(answer.shown for answer in answers)
    if len(counts) == 2:
        weights = [1 / counts[answer.shown] for answer in answers]
        yield "hype_infinity", _rating_score("HYPE∞: images judged wrongly", answers, _mistaken(answers), weights)
    for source, name, title in (
        ("run", "hype_generated_error", "Generated images taken for real"),
        ("real", "hype_real_error", "Real images taken for generated"),
    ):
        if part := [answer for answer in answers if answer.shown == (source,)]:
            yield name, _rating_score(title, part, _mistaken(part))


def rating_scores_of(answers: Iterable[Answer]) -> dict[str, RatingScore]:
    """Of one generator, by score name. A study repeated on other data, or at another size, gets a number."""
    studies: dict[object, list[Answer]] = {}
    for answer in answers:
        studies.setdefault(answer.study.key, []).append(answer)
    ratings = {}
    uses = Counter[str]()
    for own in studies.values():
        for name, rating in (_match if own[0].study.kind == "match" else _hype)(own):
            uses[name] += 1
            ratings[PREFIX + (f"{name}#{uses[name]}" if uses[name] > 1 else name)] = rating
    return ratings


def rating_scores_in(run: Path) -> dict[str, RatingScore]:
    """Of the generator that a run holds now."""
    if not (answers := read_answers(run / ANSWERS)):
        return {}
    generator = generator_of(run)
    current = [answer for answer in answers if answer.study.run.generator == generator]
    if stale := len(answers) - len(current):
        log.warning(
            "Left out: %s about other weights than the run now has. `mirrorlab report %s` shows them.",
            _counted(stale, "answer"),
            run / ANSWERS,
        )
    return rating_scores_of(current)
