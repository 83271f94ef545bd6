"""StoryGAN (Li et al. 2019): a story encoder, and a recurrent context encoder that gives each frame its gist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.base.discriminator import ExtraDiscriminator, ExtraLogits
from mirrorlab.t2i.base.extra_input import Prompt, PromptInputs, check_discriminator_reads_sentence
from mirrorlab.t2i.base.generator import ConditioningAugmentation, Generated, register_generator
from mirrorlab.t2i.layers import unit
from mirrorlab.t2i.models.modulated import ConditionalStackedGenerator, ModulatedOptions
from mirrorlab.t2i.models.projected import PatchHead
from mirrorlab.t2i.settings import GanSettings
from mirrorlab.training.settings import Factor, Limit


@dataclass(frozen=True)
class Story:
    sentences: Tensor  # [B, F, D]
    present: Tensor  # [B, F]; False at padding
    frames: Tensor  # [B]; which one to draw


class Text2Gist(nn.Module):
    """Equations 3 to 6: a GRU's update of the context, which a filter made from the sentence then convolves."""

    FILTERS = 4
    TAPS = 3

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.update = nn.GRUCell(width, width)
        self.to_filters = nn.Linear(width, self.FILTERS * self.TAPS)
        self.to_gist = nn.Linear((self.FILTERS + 1) * width, outputs)

    def forward(self, inputs: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        context = self.update(inputs, context)
        windows = F.pad(context, (self.TAPS // 2,) * 2).unfold(1, self.TAPS, 1)  # [B, W, TAPS]
        filtered = windows @ self.to_filters(inputs).unflatten(1, (self.TAPS, self.FILTERS))
        return self.to_gist(torch.cat([filtered.flatten(1), inputs], dim=1)), context


class StoryDiscriminator(ExtraDiscriminator):
    """Equation 7: the features of all frames, side by side, times those of their sentences."""

    def __init__(self, settings: GanSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.frames = StoryGANGenerator.Options.of(settings.generator).frames
        self.head = PatchHead(3, size, 2 * settings.discriminator.width, text, whole=False)
        self.to_code = nn.Sequential(nn.Flatten(), nn.Linear(16 * self.head.to_sentence.in_features, text))
        self.verdict = nn.Linear(self.frames * text, 1)  # to the logit; stored weights have this name

    def forward(self, images: Tensor, prompt: TextFeatures, mismatched: bool = False) -> ExtraLogits:
        stories = len(images) // self.frames
        of_frames = self.to_code(self.head(images).last).reshape(stories, -1)
        of_sentences = unit(prompt.sentence).reshape(stories, -1).roll(int(mismatched), 0)
        return ExtraLogits(self.verdict(of_frames * of_sentences), of_frames, of_sentences)


@register_generator("story")
class StoryGANGenerator(ConditionalStackedGenerator[Story]):
    """Each row of a batch is one frame. Frames of one story must get the same noise."""

    needs = "story"
    conditions = 2
    extra_discriminator = StoryDiscriminator

    class Options(ModulatedOptions):
        frames: Annotated[int, Field(ge=2), Limit(1024)] = 5
        """The frames of a story in training."""
        condition_noise: Factor = 1.0  # the story encoder always samples its condition

    def __init__(self, settings: Options, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.story_encoder = ConditioningAugmentation(text, settings.condition, gated=False)
        self.to_context = nn.Linear(settings.condition, text)
        self.cell = nn.GRUCell(text + settings.noise, text)
        self.gist = Text2Gist(text, text)

    def prompt(self, inputs: PromptInputs) -> Prompt[Story]:
        if not all(stories := [extras.story for extras in inputs.extras]):
            raise InputError('This generator needs a "story": a list of sentences, one for each frame.')
        sentences = inputs.vectors(stories)
        lengths, frames = sentences.new_tensor([(len(one.story), one.frame) for one in inputs.extras]).long().T
        present = torch.arange(sentences.shape[1], device=sentences.device) < lengths[:, None]
        return inputs.prompt(
            Story(sentences, present, frames), inputs.read([one.story_so_far for one in inputs.extras])
        )

    def noise_for(self, count: int, device: torch.device) -> Tensor:
        noise = super().noise_for(count, device)
        frames = self.settings.frames
        return noise[torch.arange(count, device=device) // frames * frames]

    def generate(self, text: TextFeatures, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        story = self.extra(text)
        gists = []
        whole = (story.sentences * story.present[..., None]).sum(dim=1) / story.present.sum(dim=1, keepdim=True)
        condition = self.story_encoder(whole, noises[1])
        context = self.to_context(condition.sample)
        state = None
        for sentence in story.sentences.unbind(dim=1):
            state = self.cell(torch.cat([sentence, latent], dim=1), state)
            gist, context = self.gist(state, context)
            gists.append(gist)
        gist = torch.stack(gists, dim=1)[torch.arange(len(latent)), story.frames]
        return replace(super().generate(TextFeatures(gist, text.words, text.mask), latent, noises), condition=condition)

    @classmethod
    def check(cls, settings: GanSettings, size: int) -> None:
        super().check(settings, size)
        frames = StoryGANGenerator.Options.of(settings.generator).frames
        if settings.batch % frames:
            raise InputError(f"A batch holds whole stories, so t2i.batch must be a multiple of {frames} frames.")
        check_discriminator_reads_sentence(settings)
