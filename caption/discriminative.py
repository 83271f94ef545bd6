"""Image → text → image as a loss: a caption is good if it leads back to its image.

Words are discrete, so the reconstruction loss reaches the captioner in one of three ways:

    weighted           cross-entropy on people's captions, of which those that lead back are drawn more often
    policy             the policy gradient on its own captions (Luo et al. 2018), beside CIDEr-D
    straight_through   the gradient through its own captions' word probabilities (Bengio et al. 2013)

Only the first needs captions.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.caption import scst
from mirrorlab.caption.autoregressive import AutoregressiveCaptioner
from mirrorlab.caption.decoding.guidance import blanked
from mirrorlab.caption.decoding.sampling import draw_tokens
from mirrorlab.caption.losses import mean_loss
from mirrorlab.caption.settings import DiscriminativeSettings
from mirrorlab.corpus.batches import Text
from mirrorlab.corpus.vocabulary import END, PAD, START, UNKNOWN, Vocabulary
from mirrorlab.shared_encoders.image import ImageFeatures
from mirrorlab.shared_encoders.text import TextEncoder, TextFeatures
from mirrorlab.training.distributed import drawn
from mirrorlab.training.job import Term

Reconstruction = Callable[[TextFeatures], Tensor]
"""[N], in nats: how badly each caption leads back to its image. Each image has N / P captions, side by side."""


@dataclass(frozen=True)
class Images:
    features: ImageFeatures  # as the captioner sees them
    reconstruction: Reconstruction


@dataclass(frozen=True)
class DiscriminativeStep:
    captioner: AutoregressiveCaptioner
    text_encoder: TextEncoder
    settings: DiscriminativeSettings
    captioned: Images
    references: Text  # `settings.references` for each of those
    described: Images  # by the captioner itself; some may have no caption
    cider: scst.Reward  # 0 for an image that has none
    max_words: int
    starting: AutoregressiveCaptioner | None = None  # as it was before this stage, where it is tied to that

    @cached_property
    def tokens(self) -> Tensor:
        """[N, T]: its own captions. As in SCST, dropout is off and any word may be drawn."""
        self.captioner.eval()
        return draw_tokens(self.captioner, self.described.features, self.settings.samples, self.max_words, raw=True)[0]

    @cached_property
    def said(self) -> Text:
        return _as_text(self.tokens, self.captioner.vocabulary)


def _as_text(tokens: Tensor, vocabulary: Vocabulary) -> Text:
    """Without the end token. An empty caption becomes the unknown word."""
    ids = tokens.masked_fill(tokens == END, PAD)
    ids[:, 0] = ids[:, 0].masked_fill(ids[:, 0] == PAD, UNKNOWN)
    words = [[vocabulary.words[number] for number in row if number != PAD] for row in ids.tolist()]
    return Text(ids, words, (tokens == END).any(dim=1))


def weighted(step: DiscriminativeStep) -> Tensor:
    """Reward-augmented maximum likelihood (Norouzi et al. 2016), over an image's own references."""
    each = step.settings.references
    with torch.no_grad():
        losses = step.captioned.reconstruction(step.text_encoder(step.references)).float().view(-1, each)
    uniform = drawn(lambda rows: torch.rand(rows, each + 1, device=losses.device), len(losses))
    choice = (-losses / step.settings.temperature - (-uniform[:, 1:].log()).log()).argmax(dim=1)  # Gumbel-max
    step.captioner.train()
    rows = [each * image + number for image, number in enumerate(choice.tolist())]
    image = blanked(step.captioned.features, uniform[:, 0] < step.settings.image_dropout)
    return mean_loss(step.captioner(image, step.references.at(rows)))


def policy(step: DiscriminativeStep) -> Tensor:
    tokens = step.tokens
    with torch.no_grad():
        rewards = -step.described.reconstruction(step.text_encoder(step.said)).float()
    if step.settings.cider:
        rewards = rewards + step.settings.cider * scst.rewards_of(tokens, step.cider)
    step.captioner.eval()
    sampled = scst.scored(step.captioner, step.described.features, tokens, rewards, rewards)
    if step.starting is not None:  # the mean of log p - log p_starting over its captions is their KL divergence
        with torch.no_grad():
            earlier = scst.scored(step.starting, step.described.features, tokens, rewards, rewards)
            rewards = rewards - step.settings.kl * (earlier.nll - sampled.nll).float().sum(dim=1)
    baselines = scst.mean_of_others(rewards.view(-1, step.settings.samples)).flatten()
    return scst.self_critical(replace(sampled, rewards=rewards, baselines=baselines))


def read_straight_through(
    captioner: AutoregressiveCaptioner, image: ImageFeatures, tokens: Tensor, text_encoder: TextEncoder
) -> TextFeatures:
    """The text encoder reads the drawn words, and its gradient goes to the probabilities that they were drawn from."""
    said = _as_text(tokens, captioner.vocabulary)
    inputs = F.pad(tokens[:, :-1], (1, 0), value=START)
    probabilities = captioner.next_word_log_probs(image, inputs).exp()  # [N, T, V]
    expected = probabilities @ text_encoder.embedding.weight
    return text_encoder.from_embeddings(text_encoder.embedding(said.ids) + expected - expected.detach(), said.mask)


def straight_through(step: DiscriminativeStep) -> Tensor:
    tokens = step.tokens
    step.captioner.eval()
    text = read_straight_through(step.captioner, step.described.features, tokens, step.text_encoder)
    return step.described.reconstruction(text).mean()


TERMS: dict[str, Term] = {"weighted": weighted, "policy": policy, "straight_through": straight_through}
