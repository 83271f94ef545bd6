"""TIMAM's adversarial matching (Sarafianos, Xu and Kakadiaris 2019): an embedding should not tell its modality."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.damsm import MatchingStep
from mirrorlab.shared_encoders.image import ImageFeatures


def reversed_gradient(values: Tensor) -> Tensor:
    """The same values (Ganin and Lempitsky 2015)."""
    return 2 * values.detach() - values


class AdversarialMatching(nn.Module):
    """It learns to tell images' embeddings from captions', and the encoders learn from its reversed gradient."""

    def __init__(self, probe: ImageFeatures, text: int) -> None:
        super().__init__()
        self.discriminator = nn.Sequential(nn.Linear(text, text), nn.LeakyReLU(0.2), nn.Linear(text, 1))

    def forward(self, step: MatchingStep) -> Tensor:
        embeddings = F.normalize(torch.stack([step.image_embedding.float(), step.text.sentence.float()]), dim=-1)
        of_images, of_captions = self.discriminator(reversed_gradient(embeddings) * embeddings.shape[-1] ** 0.5).float()
        return (F.softplus(-of_images) + F.softplus(of_captions)).mean() / 2
