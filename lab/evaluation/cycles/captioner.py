"""What a run's captioner makes of images of any size."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.io.images import square
from mirrorlab.inference.generation import Pixels
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.redescriber import refuse_as_reader
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.checkpoints import digest

Values = NDArray[np.float64]


class RunCaptioner:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.captioner = pipeline.components.trained("captioner")
        self.backbone = pipeline.components.trained("trunk")

    def _sized(self, images: Sequence[Pixels]) -> list[Pixels]:
        return [square(Image.fromarray(np.asarray(pixels)), self.pipeline.settings.size) for pixels in images]

    def _features(self, images: Sequence[Pixels]) -> Iterator[tuple[slice, ImageFeatures]]:
        for start in range(0, len(images), self.backbone.batch_size):
            rows = slice(start, start + self.backbone.batch_size)
            yield rows, self.backbone(to_tensor(np.stack(self._sized(images[rows])), self.pipeline.device))

    def check_scores(self) -> None:
        refuse_as_reader(self.pipeline.settings, f"The captioner of {self.pipeline.components.run.path}")

    @torch.no_grad()
    def nll(self, images: Sequence[Pixels], captions: Sequence[str]) -> Values:
        """The re-description loss: how unlikely each caption is for its image, in nats per token."""
        self.check_scores()
        parts = [
            self.captioner.nll(image, self.pipeline.prompts.text(captions[rows]))
            for rows, image in self._features(images)
        ]
        return torch.cat(parts).cpu().double().numpy()

    @torch.no_grad()
    def vectors(self, images: Sequence[Pixels]) -> Values:
        """Of unit length, from the backbone."""
        pooled = torch.cat([image.pooled for _, image in self._features(images)])
        return F.normalize(pooled.cpu().double(), dim=1).numpy()

    def captions(self, images: Sequence[Pixels]) -> list[str]:
        return self.pipeline.captioning.captions(self._sized(images))

    def protocol(self, in_training: bool) -> dict[str, Any]:
        settings = self.pipeline.settings
        return {
            "network": f"{settings.caption.model} captioner on the trunk {settings.trunk.name}",
            "captioner": digest(self.captioner.state_dict())[:16],
            "judge_in_training": in_training,
        }
