"""What a generator needs to bring its own stages, its own step and its own way of editing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from mirrorlab.corpus.batches import Batch, Pairs, Text
from mirrorlab.corpus.vocabulary import Vocabulary
from mirrorlab.shared_encoders.image import Backbone
from mirrorlab.shared_encoders.image.cache import FeatureLookup
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.job import Job
from mirrorlab.training.settings import LoopSettings

StepAt = Callable[[int], Any]
"""From a step's number to the `GanStep` that its losses read."""


class RunData(Protocol):
    """A run's data and networks. The lab's `StageContext` documents each member."""

    @property
    def components(self) -> Any: ...
    @property
    def can_compare(self) -> bool: ...
    def pairs(self, split: str) -> Pairs: ...
    def training_images(self) -> Pairs: ...
    def batch_at(self, stage: str, pairs: Pairs, size: int, step: int) -> Batch: ...
    def validation_batches(self) -> Iterator[Batch]: ...
    def features(self, backbone: Backbone, split: str) -> FeatureLookup: ...
    def replayable(self, text: Text, loop: LoopSettings) -> Text: ...


@dataclass(frozen=True)
class Uncaptioned:
    """What a run's images without captions add to a step. Each field is None where they add nothing."""

    # So many images for that step, from the captioned and the uncaptioned ones alike.
    images_at: Callable[[int, int], Tensor] | None
    # For a name and a size: the data that holds both kinds, and batches of it in which captions were found for some.
    labelled: Callable[[str, int], tuple[RunData, Callable[[int], Batch]]] | None
    in_batch: bool  # whether the plain step's batch holds some


@dataclass(frozen=True)
class PreStage:
    """A stage between the encoders' and the GAN's, which makes one component. It needs the `pre_stages` before it."""

    name: str
    component: str
    build: Callable[[GanSettings, Vocabulary, Callable[[str], Any], int], nn.Module]  # also of the components, and D
    job: Callable[[RunData, GanSettings, Callable[[], Uncaptioned]], Job]
    decided_by: tuple[str, ...] = ()  # the settings that decide its result; without any, all of the GAN's do
    takes_steps: bool = True  # by the settings `t2i.NAME`; otherwise it is a fit in closed form
    wanted: Callable[[GanSettings], bool] = lambda settings: True
    in_generator: bool = False  # the generator holds the component under its name, and continues training it


class Editor(Protocol):
    """Works on the `code` of one image, as `Generated` holds it."""

    def encode(self, image: Tensor) -> Tensor: ...

    def move(
        self, code: Tensor, old: TextFeatures, new: TextFeatures, seed: int, strength: float, firmly: bool
    ) -> Tensor:
        """From one caption to another. Unless it is moved `firmly`, equal captions leave a code as it is."""

    def decode(self, code: Tensor, noise: Tensor) -> Tensor: ...
