"""Self-critical sequence training (Rennie et al. 2017): the policy gradient of a caption score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.decoding.sampling import draw_tokens
from mirrorlab.caption.settings import SelfCriticalSettings
from mirrorlab.corpus.batches import to_device
from mirrorlab.corpus.vocabulary import PAD, START
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.training import distributed
from mirrorlab.training.job import Term

Reward = Callable[[Sequence[Sequence[int]]], Sequence[float]]
"""Of captions as ids, the end token included where one was said; equally many for each image, side by side."""


@dataclass(frozen=True)
class Rollouts:
    nll: Tensor  # [N, T] of the sampled captions
    mask: Tensor  # [N, T]
    rewards: Tensor  # [N]
    baselines: Tensor  # [N]


def rollouts(
    model: AutoregressiveCaptioner, image: ImageFeatures, reward: Reward, settings: SelfCriticalSettings, max_words: int
) -> Rollouts:
    """The gradient must be that of the very policy which drew the captions.

    So dropout is off, and the unknown word may be drawn: a token that is never tried would soak up all probability.
    """

    def sample_and_score(each: int, temperature: float) -> tuple[Tensor, Tensor]:
        tokens = draw_tokens(model, image, each, max_words, temperature, raw=temperature > 0)[0]
        return tokens, rewards_of(tokens, reward).view(-1, each)

    model.eval()
    tokens, rewards = sample_and_score(settings.samples, 1.0)
    greedy = settings.baseline == "greedy"
    baselines = sample_and_score(1, 0.0)[1].expand_as(rewards) if greedy else mean_of_others(rewards)
    return scored(model, image, tokens, rewards, baselines)


def rewards_of(tokens: Tensor, reward: Reward) -> Tensor:
    """[N], of captions [N, T]."""
    values = reward([[token for token in row if token != PAD] for row in tokens.tolist()])
    return to_device(torch.tensor(values, dtype=torch.float32), tokens.device)


def mean_of_others(rewards: Tensor) -> Tensor:
    """Of [P, samples]: for each caption, the mean of its image's other ones."""
    return (rewards.sum(dim=1, keepdim=True) - rewards) / (rewards.shape[1] - 1)


def scored(
    model: AutoregressiveCaptioner, image: ImageFeatures, tokens: Tensor, rewards: Tensor, baselines: Tensor
) -> Rollouts:
    output = model.teacher_forced(image, F.pad(tokens[:, :-1], (1, 0), value=START), tokens, as_sampled=True)
    return Rollouts(output.nll, output.mask, rewards.flatten(), baselines.flatten())


def self_critical(sampled: Rollouts) -> Tensor:
    """Its gradient makes captions that beat their baseline likelier. Its value is minus the mean reward."""
    advantages = sampled.rewards - sampled.baselines
    surrogate = (advantages[:, None] * sampled.nll).sum() / distributed.mean(sampled.mask.sum())
    return surrogate - surrogate.detach() - sampled.rewards.mean()


TERMS: dict[str, tuple[float, Term]] = {"minus_reward": (1.0, self_critical)}
