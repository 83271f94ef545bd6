"""Blind rating studies: showing a rater's next question, and keeping the answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.io.images import square
from mirrorlab.corpus.options import ReadOptions
from mirrorlab.corpus.scenes.generate import FORMAT as SCENES
from mirrorlab.evaluation.ratings.answers import (
    CHOICES,
    Answer,
    Kind,
    Source,
    Study,
    System,
    append_answer,
    read_answers,
    remove_answer,
)
from mirrorlab.evaluation.report.ratings import add_ratings, shows_ratings
from mirrorlab.inference.figures import encoded, inline
from mirrorlab.playground.questions import Question, questions_for
from mirrorlab.playground.subject import Subject
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.data import data_of, load_with
from mirrorlab.runs.folder import Run, sole_writer
from mirrorlab.runs.trained_on import held_out_rows


@dataclass(frozen=True)
class HeldOut:
    examples: Sequence[Example]
    images: Sequence[Pixels]
    fingerprint: str


def _blind(pixels: Pixels, size: int) -> str:
    """Without compression or metadata, so that every image takes the same number of bytes."""
    return inline(encoded(square(Image.fromarray(pixels), size), "BMP"), "bmp")


def _source(run: Run, given: Path | None) -> Path | None:
    """The data given, or else the run's own. The message names no run, since a rater may read it."""
    with suppress(InputError):
        if (source := data_of(run, given)) or run.index.data.format == SCENES:
            return source
    raise InputError("A study needs real images and captions, and the run's own are not here. Serve it with --data.")


class Studies:
    """All progress is read from the file of answers, so a restart loses none."""

    def __init__(
        self, subjects: Sequence[Subject], path: Path, data: Path | None, most: int, reading: ReadOptions | None = None
    ) -> None:
        self.subject = subjects[0]
        self.path = path
        self.data = data
        self.most = most
        self.reading = reading
        self.other = next((subject for subject in subjects[1:] if subject.draws), None)

    @cached_property
    def held_out(self) -> HeldOut:
        run = self.subject.run
        if not self.subject.draws:
            raise InputError("The run has no generator, so it has no images to rate.")
        data = load_with(_source(run, self.data), run, self.reading)
        rows, _ = held_out_rows(run, data, "test", quiet=False)
        if self.other:
            rows = sorted({*rows} & {*held_out_rows(self.other.run, data, "test", quiet=False)[0]})
        if len(rows) < 2:
            raise InputError(f"A study needs at least 2 test images that were not trained on; there are {len(rows)}.")
        examples = [data.corpus.splits["test"][row] for row in rows]
        images = [data.prepared.images["test"][row] for row in rows]
        return HeldOut(examples, images, key_of([(one.id, one.captions) for one in examples]))

    def prepare(self) -> None:
        """Fail now, and not before the first rater."""
        read_answers(self.path)
        log.info("%d test images can be rated. Answers go to %s.", len(self.held_out.examples), self.path)

    def _drawers(self, kind: Kind) -> dict[Source, Subject]:
        return {"run": self.subject, "other": self.other} if self.other and kind == "match" else {"run": self.subject}

    def _study(self, kind: Kind) -> Study:
        examples = self.held_out.fingerprint
        drawers = self._drawers(kind)
        systems = {source: System(name=one.name, generator=one.generator or "") for source, one in drawers.items()}
        size = min(one.pipeline.settings.size for one in drawers.values())
        return Study(kind=kind, run=systems["run"], other=systems.get("other"), examples=examples, size=size)

    def _questions(self, study: Study, rater: str) -> list[Question]:
        return questions_for(study, rater, self.held_out.examples, self.most)

    def _answers(self, study: Study, rater: str) -> list[Answer]:
        return [one for one in read_answers(self.path) if one.rater == rater and one.study.key == study.key]

    def _answered(self, study: Study, rater: str) -> set[str]:
        return {one.example for one in self._answers(study, rater)}

    def knows(self, rater: str) -> bool:
        return any(one.rater == rater for one in read_answers(self.path))

    def undo(self, kind: Kind, rater: str, done: int) -> None:
        """Takes back the last answer, if the rater's page is right that so many are `done`; a repeat does nothing."""
        study = self._study(kind)
        asked = {self.held_out.examples[question.row].id for question in self._questions(study, rater)}
        answers = [one for one in self._answers(study, rater) if one.example in asked]
        if answers and len(answers) == done:
            remove_answer(self.path, answers[-1])
            self.publish()

    def _images(self, study: Study, question: Question) -> list[str]:
        """Those not shown are made too, or the wait would tell which is which."""
        made: dict[Source, Pixels] = {"real": self.held_out.images[question.row]}
        for source, drawer in self._drawers(study.kind).items():
            prompts = drawer.pipeline.prompts.clean([question.text], warn=False)
            (made[source],) = drawer.pipeline.generation.images(prompts, [("rating", question.row)])
        return [_blind(made[source], study.size) for source in question.shown]

    def next(self, kind: Kind, rater: str) -> dict[str, Any]:
        """A rater's progress and first open question, with nothing that tells where an image came from."""
        study = self._study(kind)
        examples = self.held_out.examples
        questions = self._questions(study, rater)
        answered = self._answered(study, rater)
        waiting = [question for question in questions if examples[question.row].id not in answered]
        progress = {"done": len(questions) - len(waiting), "total": len(questions)}
        if not waiting:
            return progress
        text = waiting[0].text if kind == "match" else None
        return {**progress, "token": waiting[0].token, "text": text, "pictures": self._images(study, waiting[0])}

    def record(self, kind: Kind, rater: str, token: str, choice: str) -> None:
        """A second answer to one question, as from a double click or another tab, is dropped."""
        study = self._study(kind)
        if choice not in CHOICES[kind]:
            raise InputError(f"The choice must be {' or '.join(CHOICES[kind])}.")
        question = next((question for question in self._questions(study, rater) if question.token == token), None)
        if question is None:
            raise InputError("The study has changed since this question was shown. Reload the page.")
        if (example := self.held_out.examples[question.row].id) in self._answered(study, rater):
            return
        answer = Answer(
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            rater=rater,
            study=study,
            example=example,
            text=question.text,
            shown=question.shown,
            choice=choice,
        )
        try:
            append_answer(self.path, answer)
        except OSError as error:
            log.warning("Cannot write to %s: %s. --ratings names another file.", self.path, error.strerror)
            raise InputError(f"This answer was not saved: {error.strerror}. Tell whoever runs the study.") from None
        self.publish()

    def publish(self) -> None:
        """Set the run's answers into its report. Failing that loses nothing: the next answer or start tries again."""
        run = self.subject.run
        if shows_ratings(run):
            try:
                with sole_writer(run.path):
                    add_ratings(run)
            except (InputError, OSError) as error:
                log.warning("The run's report does not show the latest ratings yet. %s", error)
