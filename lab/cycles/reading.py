"""What a run's captioner makes of pictures of any size."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from mirrorlab.corpus.batches import to_tensor
from mirrorlab.corpus.io.images import square
from mirrorlab.pipeline import Engine, Pixels
from mirrorlab.runs.redescriber import refuse_as_reader
from mirrorlab.shared_encoders.image.backbones import ImageFeatures
from mirrorlab.training.checkpoints import digest

Values = NDArray[np.float64]


class Reader:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.captioner, self.trunk = engine.components.trained("captioner"), engine.components.trained("trunk")

    def _sized(self, pictures: Sequence[Pixels]) -> list[Pixels]:
        return [square(Image.fromarray(np.asarray(pixels)), self.engine.settings.size) for pixels in pictures]

    def _features(self, pictures: Sequence[Pixels]) -> Iterator[tuple[slice, ImageFeatures]]:
        for start in range(0, len(pictures), self.trunk.batch_size):
            rows = slice(start, start + self.trunk.batch_size)
            yield rows, self.trunk(to_tensor(np.stack(self._sized(pictures[rows])), self.engine.device))

    def check_scores(self) -> None:
        refuse_as_reader(self.engine.settings, f"The captioner of {self.engine.components.run.path}")

    @torch.no_grad()
    def nll(self, pictures: Sequence[Pixels], captions: Sequence[str]) -> Values:
        """The re-description loss: how unlikely each caption is for its picture, in nats per token."""
        self.check_scores()
        parts = [
            self.captioner.nll(image, self.engine.text(captions[rows])) for rows, image in self._features(pictures)
        ]
        return torch.cat(parts).cpu().double().numpy()

    @torch.no_grad()
    def vectors(self, pictures: Sequence[Pixels]) -> Values:
        """Of unit length, from the trunk."""
        pooled = torch.cat([image.pooled for _, image in self._features(pictures)])
        return F.normalize(pooled.cpu().double(), dim=1).numpy()

    def captions(self, pictures: Sequence[Pixels]) -> list[str]:
        return self.engine.captions(self._sized(pictures))

    def stated(self, in_training: bool) -> dict[str, Any]:
        settings = self.engine.settings
        return {
            "network": f"{settings.caption.model} captioner on the trunk {settings.trunk.name}",
            "captioner": digest(self.captioner.state_dict())[:16],
            "judge_in_training": in_training,
        }
