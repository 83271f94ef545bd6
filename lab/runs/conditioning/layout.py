"""Where things go: a box or keypoints (GAWWN), labelled boxes (OP-GAN), masks (Obj-GAN), a scene graph (sg2im)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from mirrorlab.common.errors import log
from mirrorlab.corpus.examples import Example
from mirrorlab.corpus.extras.types import Extras
from mirrorlab.corpus.scenes.faithfulness import MEASURES, judge_images
from mirrorlab.runs.conditioning.generator import Ablation, ExtraInput, GeneratorExtras, ImageRequest, Overlay, Pixels
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.training.randomness import numpy_rng


class Objects(GeneratorExtras):
    @property
    def most_objects(self) -> int:
        return self.settings.t2i.generator.objects

    def warn_of_unread(self, given: Sequence[Extras]) -> None:
        if any(len(extras.objects) > self.most_objects for extras in given):
            log.warning("This model draws the largest %d of the given objects.", self.most_objects)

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


class Masks(Layout):
    need = "masks"

    def encode(
        self, prompts: Sequence[str], keys: Sequence[object], inputs: Sequence[ExtraInput], max_words: int
    ) -> TextFeatures:
        """Where a prompt comes without objects, the run's planner places them."""
        inputs = inputs or [ExtraInput()] * len(prompts)
        if not all(one.extras.objects for one in inputs):
            shape = self.most_objects, 5
            noise = np.stack([numpy_rng("layout", key).standard_normal(shape, np.float32) for key in keys])
            text = self._read(prompts, max_words)
            plans = self.components.trained("planner").plan(text, torch.tensor(noise, device=self.components.device))
            inputs = [
                one if one.extras.objects else ExtraInput(Extras(plan)) for one, plan in zip(inputs, plans, strict=True)
            ]
        return super().encode(prompts, keys, inputs, max_words)

    def ablations(self, inputs: Sequence[ExtraInput]) -> Iterator[Ablation]:
        def shows_objects(images: Sequence[Pixels], _: Sequence[Example], texts: Sequence[str]) -> Sequence[bool]:
            return judge_images(images, texts)["objects"]

        percent_of = f"{MEASURES['objects']}, from the caption alone"
        yield Ablation("oracle_planned", percent_of, [ExtraInput()] * len(inputs), shows_objects)

    def for_report(self, extras: Extras) -> Overlay:
        return super().for_report(extras)._replace(as_masks=True)


class Graph(Layout):
    need = "graph"

    def for_report(self, extras: Extras) -> Overlay:
        return super().for_report(extras)._replace(as_graph=True)
