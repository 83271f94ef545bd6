"""What a run's captioner makes of images of any size."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.eval.images.features import batches
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.runs.redescriber import refuse_as_reader
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training.checkpoints import digest

Values = NDArray[np.float64]


class RunCaptioner:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.captioner = pipeline.components.trained("captioner")
        self.backbone = pipeline.components.trained("trunk")

    def _features(self, images: Sequence[Pixels]) -> Iterator[ImageFeatures]:
        for batch in batches(map(self.pipeline.pixels, images), self.backbone.batch_size):
            yield self.backbone(to_tensor(np.stack(batch), self.pipeline.device))

    @torch.no_grad()
    def nll(self, images: Sequence[Pixels], captions: Sequence[str]) -> Values:
        """The re-description loss: how unlikely each caption is for its image, in nats per token."""
        refuse_as_reader(self.pipeline.settings, f"The captioner of {self.pipeline.components.run.path}")
        texts = map(self.pipeline.prompts.text, batches(captions, self.backbone.batch_size))
        parts = [self.captioner.nll(image, text) for image, text in zip(self._features(images), texts, strict=True)]
        return torch.cat(parts).cpu().double().numpy()

    @torch.no_grad()
    def vectors(self, images: Sequence[Pixels]) -> Values:
        """Of unit length, from the backbone."""
        pooled = torch.cat([image.pooled for image in self._features(images)])
        return F.normalize(pooled.cpu().double(), dim=1).numpy()

    def captions(self, images: Sequence[Pixels]) -> list[str]:
        return self.pipeline.captioning.captions(map(self.pipeline.pixels, images))

    def protocol(self, in_training: bool) -> dict[str, Any]:
        settings = self.pipeline.settings
        return {
            "network": f"{settings.caption.model} captioner on the trunk {settings.trunk.name}",
            "captioner": digest(self.captioner.state_dict())[:16],
            "judge_in_training": in_training,
        }
