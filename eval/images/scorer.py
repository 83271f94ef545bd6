"""The one scorer of images, behind `score images`, `evaluate` and a run's report."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from mirrorlab.common.errors import InputError, log
from mirrorlab.eval.images.features import FeatureExtractor
from mirrorlab.eval.images.inputs.scoring_inputs import Reference, ScoringInputs
from mirrorlab.eval.images.inputs.sets import ImageSet
from mirrorlab.eval.images.networks.fitted_judge import LEAST_IMAGES, FittedJudge, fit_judge
from mirrorlab.eval.images.networks.loader import MetricNetwork, NetworkLoader
from mirrorlab.eval.images.networks.matching import Matcher
from mirrorlab.eval.images.selection import Request
from mirrorlab.eval.metric import Input, Role
from mirrorlab.eval.score import Scores, stating
from mirrorlab.shared_encoders.hub import WeightsUnavailable

FITTING_CAPTIONS = 3
SENTENCE_ENCODER = "minilm"


class Failures:
    """The metrics that are left out, gathered by cause until they are reported."""

    def __init__(self) -> None:
        self._causes: dict[str, tuple[InputError, list[str]]] = {}
        self.reasons: dict[str, str] = {}  # the first cause for each metric, also after it is reported

    def add(self, metric: str, error: InputError) -> None:
        self.reasons.setdefault(metric, str(error))
        self._causes.setdefault(str(error), (error, []))[1].append(metric)

    @contextmanager
    def of(self, metric: str, caught: type[InputError] = InputError) -> Iterator[None]:
        try:
            yield
        except caught as error:
            self.add(metric, error)

    def report(self, fatal: bool = False) -> None:
        """Warns of each cause. With `fatal`, the first is raised instead."""
        errors = [
            (WeightsUnavailable if isinstance(error, WeightsUnavailable) else InputError)(
                f"No {', '.join(dict.fromkeys(names))}. {error}"
            )
            for error, names in self._causes.values()
        ]
        self._causes = {}
        for error in errors[1:] if fatal else errors:
            log.warning("%s", error)
        if fatal and errors:
            raise errors[0]


@dataclass(frozen=True)
class Task(Request):
    fitted: bool = False  # a map to the sentence encoder's space is fitted on top of the network
    deferred: bool = False  # the network is loaded only when the images are scored, since training makes it


class ImageScorer:
    """`add` each metric; `prepare` the real side, if that can be done early; then `score`.

    A metric that cannot be computed goes to `failures`, and the others go on. `in_training` says of a network
    whether it served in training, or None where that is not known.
    """

    def __init__(self, networks: NetworkLoader, in_training: Callable[[str], bool | None]) -> None:
        self.networks = networks
        self.tasks: list[Task] = []
        self.failures = Failures()
        self._in_training = in_training
        self._judges: dict[str, FittedJudge] = {}

    def add(self, request: Request, *, fit: bool = False, deferred: bool = False) -> None:
        """Loads the network, so that missing weights are known at once.

        With `fit`, a matching metric gets a fitted judge even on a network that reads captions itself.
        """
        fitted = False
        with self.failures.of(request.metric.key, WeightsUnavailable):
            if request.network and not deferred:
                network = self.networks.get(request.network)
                if request.metric.network is Role.MATCHING and isinstance(network, FeatureExtractor):
                    fitted = fit or network.texts is None
            if fitted:
                _ = self.networks.sentence_encoder
            self.tasks.append(Task(request.metric, request.network, fitted, deferred))

    def split_off(self, networks: Collection[str]) -> "ImageScorer":
        """Hands the tasks on these networks to a scorer of their own, which may score other images."""
        other = copy(self)
        other.tasks = [task for task in self.tasks if task.network in networks]
        self.tasks = [task for task in self.tasks if task.network not in networks]
        return other

    def extractors(self) -> list[FeatureExtractor]:
        """The loaded networks through which every image will pass."""
        return list({network.key: network for _, network in self._with_extractors()}.values())

    def prepare(self, reference: Reference) -> None:
        """All the work that needs no generated image. Only statistics of another network are an error here."""
        for task, network in self._with_extractors():
            if Input.STATISTICS in task.metric.needs and (statistics := reference.statistics_for(network)):
                statistics.check_made_by(network)
            with suppress(InputError):  # `score` meets the same cause, and reports it
                self._prepare(task, network, reference)

    def score(self, inputs: ScoringInputs) -> Scores:
        scores: Scores = {}
        for task in self.tasks:
            with self.failures.of(task.metric.key):
                found = self._compute(task, inputs)
                if twice := sorted(found.keys() & scores.keys()):
                    raise InputError(f"Two networks would both give {twice[0]}. Score by {task.network} separately.")
                scores |= found
        stated = _protocol_entries(inputs)
        return {name: replace(score, protocol={**stated, **score.protocol}) for name, score in scores.items()}

    def matchers(self, reference: Reference) -> list[tuple[Matcher, dict[str, bool]]]:
        """The loaded networks that match images with captions, each with whether it served in training."""
        matching = {task.network: task for task, _ in self._with_extractors() if task.metric.network is Role.MATCHING}
        return [(self._matcher(task, reference), self._remark(task)) for task in matching.values()]

    def network_of(self, task: Task) -> MetricNetwork | None:
        """A network that gives vectors and logits in separate passes runs only the one that the metric reads."""
        network = self.networks.get(task.network) if task.network else None
        if not isinstance(network, FeatureExtractor):
            return network
        return network.for_logits if task.metric.network is Role.CLASSIFIER else network.for_vectors

    def _with_extractors(self) -> Iterator[tuple[Task, FeatureExtractor]]:
        for task in self.tasks:
            if not task.deferred and isinstance(network := self.network_of(task), FeatureExtractor):
                yield task, network

    def _prepare(self, task: Task, network: FeatureExtractor, reference: Reference) -> None:
        if reference.images and task.metric.reads(Input.REAL | Input.STATISTICS):
            reference.images.features(network)
            reference.images.digest()
        if reference.baseline and task.metric.network in (Role.FEATURES, Role.EMBEDDING):
            reference.baseline.images.features(network)
        if task.fitted:
            self._fitted_judge(network, reference)

    def _compute(self, task: Task, inputs: ScoringInputs) -> Scores:
        network = (
            self._matcher(task, inputs.reference) if task.metric.network is Role.MATCHING else self.network_of(task)
        )
        return stating(task.metric.load()(inputs, network), self._remark(task))

    def _matcher(self, task: Task, reference: Reference) -> Matcher:
        network = self.network_of(task)
        assert isinstance(network, FeatureExtractor)
        return Matcher(network, self._fitted_judge(network, reference) if task.fitted else None)

    def _remark(self, task: Task) -> dict[str, bool]:
        network = self.network_of(task)
        flag = self._in_training(task.network) if task.network else None
        if isinstance(network, FeatureExtractor):  # --weights may have made it another one
            flag = self._in_training(network.name) or flag
        if task.fitted:
            flag = self._in_training(SENTENCE_ENCODER) or flag
        return {} if flag is None else {"judge_in_training": flag}

    def _fitted_judge(self, network: FeatureExtractor, reference: Reference) -> FittedJudge:
        if network.name not in self._judges:
            pairs = reference.fit_on or reference.baseline
            if pairs is None:
                raise InputError(f"The network {network.name} does not read captions; give --fit-on DATA.")
            if pairs is reference.baseline and reference.training and len(pairs.examples) < LEAST_IMAGES:
                pairs = reference.training.sample(LEAST_IMAGES)
            if not pairs.examples:
                raise InputError(
                    "Every training pair is among those being scored, which leaves none to fit a judge on."
                )
            captions = {example.id: example.captions[:FITTING_CAPTIONS] for example in pairs.examples}
            self._judges[network.name] = fit_judge(
                pairs.images.features(network).vectors,
                [captions[name] for name in pairs.images.names],
                encoder=self.networks.sentence_encoder,
            )
        return self._judges[network.name]


def _protocol_entries(inputs: ScoringInputs) -> dict[str, Any]:
    """What every score under a named protocol states."""
    protocol = inputs.protocol
    reference = inputs.reference
    if protocol is None or not isinstance(inputs.generated_side, ImageSet):
        return {}
    size = inputs.generated.usual_size()
    own_reference = bool(reference.images or reference.statistics) and not reference.official
    real_count = len(reference.images) if reference.images else None
    departures = protocol.departures(len(inputs.generated), size, own_reference, real_count)
    if protocol.size and reference.training and protocol.enlarges(reference.training.examples):
        departures.append(f"real images enlarged to {protocol.size} px")
    stated: dict[str, Any] = {"name": protocol.name}
    if departures:
        stated["departures"] = departures
        log.warning("This departs from the protocol %s: %s.", protocol.name, "; ".join(departures))
    return {**stated, **reference.held_out, "picture_size": min(size)}
