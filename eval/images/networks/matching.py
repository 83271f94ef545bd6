"""Images and captions in one space, for R-precision and VS similarity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mirrorlab.eval.images.features import FeatureExtractor, caption_vectors
from mirrorlab.eval.images.networks.fitted_judge import FittedJudge


@dataclass(frozen=True)
class Matcher:
    """A network that reads captions itself, such as CLIP or DAMSM; or any other, with a map `fitted` on top."""

    network: FeatureExtractor
    fitted: FittedJudge | None = None

    @property
    def protocol(self) -> dict[str, Any]:
        return {**self.network.protocol, **(self.fitted.protocol if self.fitted else {"judge": self.network.name})}

    def images(self, vectors: np.ndarray) -> np.ndarray:
        """[N, K], from the network's vectors [N, D]."""
        return self.fitted.images(vectors) if self.fitted else vectors

    def texts(self, captions: Sequence[str]) -> np.ndarray:
        """[N, K]."""
        return self.fitted.texts(captions) if self.fitted else caption_vectors(self.network, captions)
