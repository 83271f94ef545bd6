"""LeicaGAN (Qiao et al. 2019): a second text encoder learns shape and layout from masks, and joins the first."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.shared_encoders.damsm import Damsm
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.base.layout import coverage, layout_of
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedOptions

SIDE = 32  # of the mask that the mask encoder reads
WIDTH = 32
MOST_OBJECTS = 16  # whose masks are joined
GAMMAS = (4.0, 5.0, 10.0)


class TextMaskEncoder(nn.Module):
    """A recurrent text encoder and a mask encoder, which learn one space as DAMSM's encoders do."""

    def __init__(self, text: int) -> None:
        super().__init__()
        self.reader = nn.GRU(text, text, batch_first=True)
        halvings = [(nn.Conv2d(inputs, WIDTH, 4, 2, 1), nn.LeakyReLU(0.2)) for inputs in (1, WIDTH, WIDTH)]
        self.of_mask = nn.Sequential(*(layer for pair in halvings for layer in pair))
        self.places = nn.Parameter(0.1 * torch.randn((SIDE // 8) ** 2, WIDTH))
        self.similarity = Damsm(ImageFeatures([], self.places[None], self.places.view(1, -1)), text, GAMMAS)

    def forward(self, text: TextFeatures) -> TextFeatures:
        words = self.reader(text.words)[0]
        return TextFeatures(words[torch.arange(len(words)), text.mask.sum(dim=1) - 1], words, text.mask)

    def loss(self, text: TextFeatures, masks: Tensor) -> Tensor:
        """Of matching each of the `masks` [B, 1, SIDE, SIDE] with its own text among the batch's."""
        regions = self.of_mask(2 * masks - 1).flatten(2).mT + self.places
        mask = ImageFeatures([], regions, regions.flatten(1))
        scores = self.similarity.word_scores(mask, text), self.similarity.sentence_scores(mask, text)
        own = torch.arange(len(masks), device=masks.device)
        return torch.stack([F.cross_entropy(GAMMAS[2] * one, own) for both in scores for one in (both, both.T)]).mean()


@register_generator("leicagan")
class LeicaGANGenerator(ConditionalStackedGenerator[Tensor | None]):
    """Its extra input is the union of the true masks, and exists only in training."""

    needs = "training masks"
    command = "generate TEXT"
    own_losses = ("mask_matching",)

    def __init__(self, settings: ModulatedOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.text_mask = TextMaskEncoder(text)
        self.aggregate = nn.Linear(2 * text, text)

    def prompt(self, inputs: PromptInputs) -> Prompt[Tensor | None]:
        if inputs.real is None:
            return inputs.prompt(None)
        masks = coverage(layout_of(inputs, MOST_OBJECTS, with_masks=True), SIDE)
        return inputs.prompt(masks.amax(dim=1, keepdim=True))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        """The second encoder learns from the masks alone, so no gradient of the GAN reaches it."""
        masks = text.extra if isinstance(text, Prompt) else None
        shapes = self.text_mask(text)
        sentence, words = (
            self.aggregate(torch.cat([first, unit(second.detach())], dim=-1))
            for first, second in ((text.sentence, shapes.sentence), (text.words, shapes.words))
        )
        generated = super().generate(TextFeatures(sentence, words, text.mask), latent, noises)
        losses = {} if masks is None else {"mask_matching": self.text_mask.loss(shapes, masks)}
        return Generated(generated.images, generated.attention, generated.condition, losses)
