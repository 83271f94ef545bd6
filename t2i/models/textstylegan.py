"""TextStyleGAN (Stap et al. 2020): StyleGAN with word attention, and the cross-modal projection matching loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.generator import register_generator
from mirrorlab.t2i.layers import attend
from mirrorlab.t2i.losses.base import g_loss
from mirrorlab.t2i.models.stylegan import StyleGenerator
from mirrorlab.t2i.step import GanStep
from mirrorlab.training.distributed import gathered

ATTENDING = 2  # the last so many blocks
FLOOR = 1e-8  # of the true probability of a match


@register_generator("attentional-style")
class TextStyleGenerator(StyleGenerator):
    attends = True

    def __init__(self, settings: StyleGenerator.Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        widths = self.widths[:-1][-ATTENDING:]
        self.to_words = nn.ModuleList(nn.Linear(text, width, bias=False) for width in widths)

    def between_blocks(self, number: int, hidden: Tensor, text: TextFeatures) -> tuple[Tensor, Tensor | None]:
        if (own := number - len(self.blocks) + len(self.to_words)) < 0:
            return hidden, None
        words = self.to_words[own](text.words)
        context, attention = attend(hidden, words / words.shape[-1] ** 0.5, words, text.mask)
        return hidden + context, attention


@g_loss("projection_matching", from_text=True)
def projection_matching(step: GanStep) -> Tensor:
    """CMPM (Zhang and Lu 2018): the KL divergence from the predicted matches in the batch to the true ones."""
    damsm = step.networks.damsm
    logits = gathered(damsm.gammas[2] * damsm.sentence_scores(step.fake.features, _everyones(step.text)).float())
    matches = gathered(step.batch.alike) | torch.eye(len(logits), dtype=torch.bool, device=logits.device)
    true = (F.normalize(matches.float(), p=1, dim=1) + FLOOR).log()
    predicted = torch.stack([logits, logits.T]).log_softmax(dim=2)  # of images, and of captions
    return (predicted.exp() * (predicted - true)).sum() / len(logits)


def _everyones(text: TextFeatures) -> TextFeatures:
    return TextFeatures(gathered(text.sentence), text.words, text.mask)
