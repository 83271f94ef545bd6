"""The path from one caption or noise to another."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mirrorlab.corpus.batches import to_pixels
from mirrorlab.inference.pipeline import Pipeline
from mirrorlab.runs.conditioning.generator import Pixels
from mirrorlab.shared_encoders.text import TextFeatures


def _text_between(first: TextFeatures, last: TextFeatures, share: float) -> TextFeatures:
    """Word by word. The longer caption's further words are there from the start, or join at half way."""
    if share in (0, 1):
        return last if share else first
    length = (last if share >= 0.5 else first).words.shape[1]

    def fitted(own: Tensor, other: Tensor) -> Tensor:
        return torch.cat([own, other[:, own.shape[1] :]], dim=1)[:, :length]

    words = torch.lerp(fitted(first.words, last.words), fitted(last.words, first.words), share)
    return TextFeatures(torch.lerp(first.sentence, last.sentence, share), words, words.new_ones(words.shape[:2]).bool())


def _noise_between(first: Tensor, last: Tensor, share: float) -> Tensor:
    """Along the sphere: a straight line passes through shorter vectors than the generator ever met."""
    angle = math.acos(F.cosine_similarity(first, last).clamp(-1, 1).item())
    if share in (0, 1) or math.sin(angle) < 1e-2:
        return torch.lerp(first, last, share)
    return (math.sin((1 - share) * angle) * first + math.sin(share * angle) * last) / math.sin(angle)


@torch.no_grad()
def interpolation(pipeline: Pipeline, prompts: Sequence[str], keys: Sequence[object], frames: int) -> list[Pixels]:
    """From the first prompt and key to the second; both ends are among the frames."""
    generator = pipeline.generation.generator
    first, last = (pipeline.prompts.encode([prompt]) for prompt in prompts)
    start, end = pipeline.generation.noise(keys).split(1)
    shares = [number / (frames - 1) for number in range(frames)]
    generated = (generator(_text_between(first, last, share), _noise_between(start, end, share)) for share in shares)
    return [to_pixels(one.images[-1])[0] for one in generated]
