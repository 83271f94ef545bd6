"""Generators that learn from questions with answers, under the loss of a model that answers them of the image.

VQA-GAN (Niu et al. 2020) reads all pairs of an image. Frolov et al. 2020 take one pair as if it were a caption.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator, ExtraLogits
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs
from mirrorlab.t2i.base.generator import Generated, register_generator
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedOptions
from mirrorlab.t2i.settings import GanSettings

MOST_QUESTIONS = 10  # of an image
SIDE = 32  # at which the VQA model sees an image


@dataclass(frozen=True)
class Questions:
    """Q places for each of B images."""

    questions: Tensor  # [B, Q, D]
    answers: Tensor  # [B, Q, D]
    pairs: Tensor  # [B, Q, D]; each question with its answer, read as one text
    present: Tensor  # [B, Q]


def questions_of(inputs: PromptInputs) -> Questions:
    dialogs = [extras.dialog[:MOST_QUESTIONS] for extras in inputs.extras]
    questions, answers = (inputs.vectors([[pair[part] for pair in own] for own in dialogs]) for part in (0, 1))
    pairs = inputs.vectors([[*map(" ".join, own)] for own in dialogs])
    counts = torch.tensor([*map(len, dialogs)], device=pairs.device)
    return Questions(questions, answers, pairs, torch.arange(pairs.shape[1], device=pairs.device) < counts[:, None])


class Answerer(nn.Module):
    """A small VQA model: each question attends to the image's regions, and gives a vector for its answer."""

    def __init__(self, text: int, width: int, outputs: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential()
        for inputs in (3, width, width):
            self.encoder.extend(nn.Sequential(nn.Conv2d(inputs, width, 4, 2, 1), nn.GroupNorm(1, width), nn.GELU()))
        self.places = nn.Parameter(0.5 * torch.randn((SIDE // 8) ** 2, width))
        self.to_query = nn.Linear(text, 2 * width)
        self.answer = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GELU(), nn.Linear(2 * width, outputs))

    def forward(self, images: Tensor, questions: Tensor) -> Tensor:
        """[B, Q, outputs], for questions [B, Q, D]."""
        regions = self.encoder(F.interpolate(images, SIDE, mode="area")).flatten(2).mT
        query, asked = self.to_query(questions).chunk(2, dim=-1)
        placed = regions + self.places
        return self.answer(
            torch.cat([F.scaled_dot_product_attention(query, placed, placed.to(query.dtype)), asked], -1)
        )


class AnswerDiscriminator(ExtraDiscriminator):
    """The `naming` loss is then the VQA loss: the right answer among all that the batch has."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.answerer = Answerer(text, settings.discriminator.width, text)

    def forward(self, images: Tensor, prompt: TextFeatures, mismatched: bool = False) -> ExtraLogits:
        assert isinstance(prompt, Prompt)
        asked: Questions = prompt.extra
        given = self.answerer(images.roll(-1, 0) if mismatched else images, asked.questions)[asked.present]
        wanted = asked.answers[asked.present]
        return ExtraLogits((given * F.normalize(wanted, dim=-1)).sum(dim=-1, keepdim=True), given, wanted)


@register_generator("vqa-gan")
class VQAGANGenerator(ConditionalStackedGenerator[Questions]):
    """The pairs take the place of words in the attention. Their weighted mean takes that of the sentence."""

    needs = "questions"
    extra_discriminator = AnswerDiscriminator

    def __init__(self, settings: ModulatedOptions, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.to_local = nn.Sequential(nn.Linear(text, text), nn.LeakyReLU(0.2), nn.Linear(text, text))
        self.to_weight = nn.Linear(text, 1)

    def prompt(self, inputs: PromptInputs) -> Prompt[Questions]:
        if not all(extras.dialog for extras in inputs.extras):
            raise InputError('This generator needs a "dialog", such as [["what colour", "red"]].')
        return inputs.prompt(questions_of(inputs), inputs.read([extras.conversation for extras in inputs.extras]))

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        asked = self.extra(text)
        local = self.to_local(asked.pairs)
        weights = self.to_weight(local).masked_fill(~asked.present[..., None], -torch.inf).softmax(dim=1)
        pairs = TextFeatures(unit((weights * local).sum(dim=1)), unit(local), asked.present)
        generated = super().generate(pairs, latent, noises)
        return Generated(generated.images, condition=generated.condition)  # its attention is not to words


@register_generator("questions-as-captions")
class QuestionsAsCaptions(ConditionalStackedGenerator[Questions]):
    """AttnGAN as it is. Only its texts and the VQA loss are new."""

    needs = "training questions"
    command = "generate TEXT"
    extra_discriminator = AnswerDiscriminator

    def prompt(self, inputs: PromptInputs) -> Prompt[Questions]:
        return inputs.prompt(questions_of(inputs))
