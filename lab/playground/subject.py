"""A run that is being served, and what it is able to do."""

from collections.abc import Sequence
from dataclasses import dataclass

from mirrorlab.corpus.errors import InputError
from mirrorlab.eval.comparison.escaping import one_line
from mirrorlab.pipeline import Pipeline
from mirrorlab.ratings.answers import generator_of
from mirrorlab.runs.folder import Run
from mirrorlab.runs.locate import SHIPPED


@dataclass(frozen=True)
class Subject:
    name: str
    pipeline: Pipeline
    generator: str | None  # the fingerprint of the weights that were loaded
    describes: bool

    @property
    def run(self) -> Run:
        return self.pipeline.components.run

    @property
    def draws(self) -> bool:
        return self.generator is not None


def _loaded(name: str, pipeline: Pipeline) -> Subject:
    """All weights are read now: a fault shows at once, and further training does not change what is served."""
    run = pipeline.components.run
    subject = Subject(name, pipeline, generator_of(run.path), run.holds("captioner"))
    if not (subject.draws or subject.describes):
        raise InputError(f"{run.path} has neither a generator nor a captioner yet, so there is nothing to try.")
    for component in ("generator", "text_encoder") * subject.draws + ("captioner", "trunk") * subject.describes:
        pipeline.components.trained(component)
    return subject


def subjects_of(pipelines: Sequence[Pipeline]) -> list[Subject]:
    """Named by their folders, with as much of the path before them as tells them apart."""
    paths = [pipeline.components.run.path.resolve() for pipeline in pipelines]
    if len(set(paths)) < len(paths):
        raise InputError(f"{paths[0]} cannot be compared with itself. Name another run with --compare.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    names = ["built-in" if path == SHIPPED.resolve() else one_line("/".join(path.parts[-depth:])) for path in paths]
    return [_loaded(name, pipeline) for name, pipeline in zip(names, pipelines, strict=True)]
