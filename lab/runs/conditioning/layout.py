"""Where things go: a box or keypoints (GAWWN), labelled boxes (OP-GAN), masks (Obj-GAN), a scene graph (sg2im)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from mirrorlab.common.errors import log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import NONE, Corners, Extras, Region
from mirrorlab.corpus.scenes import following
from mirrorlab.corpus.scenes.faithfulness import MEASURES, judge_images
from mirrorlab.runs.conditioning.generator import (
    Ablation,
    ExtraInput,
    GeneratorExtras,
    ImageRequest,
    Overlay,
    Pixels,
    TrainingExtras,
)
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import Prompt
from mirrorlab.training.randomness import numpy_rng


class Objects(GeneratorExtras):
    @property
    def most_objects(self) -> int:
        return self.settings.t2i.generator.objects

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        if any(len(extras.objects) > self.most_objects for extras in given):
            log.warning("This model generates the largest %d of the given objects.", self.most_objects)

    def for_report(self, extras: Extras) -> Overlay:
        return Overlay(extras.largest(self.most_objects))


class Place(Objects):
    need = "place"

    @property
    def most_objects(self) -> int:
        return 1

    def prepare(self, train: Sequence[Example]) -> None:
        names = (name for example in train for name, _, _ in example.extras.keypoints)
        self.learn_names(names, self.settings.t2i.generator.keypoints, "t2i.generator.keypoints")

    def ablations(self, inputs: Sequence[ExtraInput]) -> Iterator[Ablation]:
        boxes = [ExtraInput(replace(one.extras, keypoints=())) for one in inputs]
        keypoints = [ExtraInput(replace(one.extras, objects=())) for one in inputs]
        yield Ablation("oracle_given_box", "the same, from the box alone", boxes, self.follows)
        yield Ablation("oracle_given_keypoints", "the same, from the keypoints alone", keypoints, self.follows)


class Layout(Objects):
    need = "layout"

    def from_user(self, texts: Sequence[str], given: Sequence[Extras]) -> list[ImageRequest]:
        """Without a text, the labels make one."""
        labels = [" and ".join(region.label for region in extras.objects) for extras in given]
        return super().from_user(texts or labels, given) if texts or all(labels) else []

    def noise(self, keys: Sequence[object], width: int) -> Tensor:
        """[B, most objects, width], from which boxes are generated."""
        rows = [numpy_rng("layout", key).standard_normal((self.most_objects, width), np.float32) for key in keys]
        return torch.tensor(np.stack(rows), device=self.components.device)


class Labels(Layout):
    need = "labels"

    def encode(
        self, prompts: Sequence[str], keys: Sequence[object], inputs: Sequence[ExtraInput], max_words: int
    ) -> TextFeatures:
        """The run's LayoutGAN places the objects that come without a box."""
        prompt = super().encode(prompts, keys, inputs, max_words)
        assert isinstance(prompt, Prompt)
        return replace(prompt, extra=self.components.trained("layout_gan").placed(prompt.extra, self.noise(keys, 4)))

    def ablations(self, inputs: Sequence[ExtraInput]) -> Iterator[Ablation]:
        def shows_objects(images: Sequence[Pixels], examples: Sequence[Example], _: Sequence[str]) -> Sequence[bool]:
            return [*map(following.show_their_objects, images, examples)]

        def boxed(box_of: Callable[[Region], Corners | None]) -> list[ExtraInput]:
            listed = (one.extras.objects for one in inputs)
            return [ExtraInput(Extras(tuple(Region(one.label, box_of(one)) for one in own))) for own in listed]

        def anywhere(region: Region) -> Corners:
            assert region.box is not None
            width, height = region.box[2] - region.box[0], region.box[3] - region.box[1]
            left, top = rng.uniform(0, [1 - width, 1 - height])
            return left, top, left + width, top + height

        rng = numpy_rng("anywhere")
        of = "images that show just the labelled objects, apart and of the right size"
        yield Ablation("oracle_planned", f"{of}, in generated boxes", boxed(lambda _: None), shows_objects)
        yield Ablation("oracle_random_boxes", f"{of}, in true boxes moved at random", boxed(anywhere), shows_objects)


class TrainingMasks(TrainingExtras):
    need = "training masks"

    def for_report(self, extras: Extras) -> Overlay:
        return Overlay(NONE)


class SparseMasks(Layout):
    need = "sparse masks"

    def for_report(self, extras: Extras) -> Overlay:
        return super().for_report(extras)._replace(as_masks=True)


class Masks(SparseMasks):
    need = "masks"

    def encode(
        self, prompts: Sequence[str], keys: Sequence[object], inputs: Sequence[ExtraInput], max_words: int
    ) -> TextFeatures:
        """Where a prompt comes without objects, the run's planner places them."""
        inputs = inputs or [ExtraInput()] * len(prompts)
        if not all(one.extras.objects for one in inputs):
            plans = self.components.trained("planner").plan(self._read(prompts, max_words), self.noise(keys, 5))
            inputs = [
                one if one.extras.objects else ExtraInput(Extras(plan)) for one, plan in zip(inputs, plans, strict=True)
            ]
        return super().encode(prompts, keys, inputs, max_words)

    def ablations(self, inputs: Sequence[ExtraInput]) -> Iterator[Ablation]:
        def shows_objects(images: Sequence[Pixels], _: Sequence[Example], texts: Sequence[str]) -> Sequence[bool]:
            return judge_images(images, texts)["objects"]

        percent_of = f"{MEASURES['objects']}, from the caption alone"
        yield Ablation("oracle_planned", percent_of, [ExtraInput()] * len(inputs), shows_objects)


class Graph(Layout):
    need = "graph"

    def for_report(self, extras: Extras) -> Overlay:
        return super().for_report(extras)._replace(as_graph=True)
