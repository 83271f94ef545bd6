"""StoryGAN (Li et al. 2019): a story encoder, and a recurrent context encoder that gives each frame its gist."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mirrorlab.corpus.errors import InputError
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.conditional.base import Brief, Directed, Prompt
from mirrorlab.t2i.conditional.discriminators import StoryJudge
from mirrorlab.t2i.generators.base import ConditioningAugmentation, Generated
from mirrorlab.t2i.generators.stacked import StackedGenerator
from mirrorlab.t2i.settings import GeneratorSettings


@dataclass(frozen=True)
class Story:
    sentences: Tensor  # [B, F, D]
    told: Tensor  # [B, F]; False at padding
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


class StoryGenerator(Directed, StackedGenerator):
    """Each row of a batch is one frame. Frames of one story must get the same noise."""

    needs = "story"
    conditions = 2
    judge = StoryJudge
    reads = StackedGenerator.reads | {"frames"}

    def __init__(self, settings: GeneratorSettings, size: int, text: int) -> None:
        super().__init__(settings, size, text)
        self.story_encoder = ConditioningAugmentation(text, settings.condition, gated=False)
        self.to_context = nn.Linear(settings.condition, text)
        self.cell = nn.GRUCell(text + settings.noise, text)
        self.gist = Text2Gist(text, text)

    def prompt(self, brief: Brief) -> Prompt:
        if not all(stories := [extras.story for extras in brief.extras]):
            raise InputError('This generator needs a "story": a list of sentences, one for each frame.')
        sentences = brief.vectors(stories)
        lengths, frames = sentences.new_tensor([(len(one.story), one.frame) for one in brief.extras]).long().T
        told = torch.arange(sentences.shape[1], device=sentences.device) < lengths[:, None]
        return brief.prompt(Story(sentences, told, frames), brief.read([one.story_so_far for one in brief.extras]))

    def noise_for(self, count: int, device: torch.device) -> Tensor:
        noise = super().noise_for(count, device)
        frames = self.settings.frames
        return noise[torch.arange(count, device=device) // frames * frames]

    def draw(self, text: Any, latent: Tensor, noises: Sequence[Tensor]) -> Generated:
        story = text.given
        gists = []
        whole = (story.sentences * story.told[..., None]).sum(dim=1) / story.told.sum(dim=1, keepdim=True)
        condition = self.story_encoder(whole, noises[1])
        context = self.to_context(condition.drawn)
        state = None
        for sentence in story.sentences.unbind(dim=1):
            state = self.cell(torch.cat([sentence, latent], dim=1), state)
            gist, context = self.gist(state, context)
            gists.append(gist)
        gist = torch.stack(gists, dim=1)[torch.arange(len(latent)), story.frames]
        return replace(super().draw(TextFeatures(gist, text.words, text.mask), latent, noises), condition=condition)
