"""Three ways from a caption back to its image, each as a loss for `caption/discriminative.py`."""

from collections.abc import Callable

import torch
from torch import Tensor

from mirrorlab.runs.components import Components
from mirrorlab.runs.context import StageContext
from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.shared_encoders.image.cache import Rows
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.training import distributed


def _retrieval(queries: Tensor, images: Tensor, gamma: float) -> Tensor:
    """[N]: the log-odds against each query's own image [P, D], among the images of all processes."""
    everyone = distributed.gathered(images)
    own = torch.arange(len(everyone), device=images.device)[distributed.local_slice(len(everyone))]
    own = own.repeat_interleave(len(queries) // len(images))[:, None]
    logits = gamma * cosines(queries.float(), everyone.float())
    return logits.scatter(1, own, -torch.inf).logsumexp(dim=1) - logits.gather(1, own)[:, 0]


def by_damsm(components: Components, pooled: Tensor, text: TextFeatures) -> Tensor:
    """The caption should retrieve its image from the batch."""
    damsm = components.trained("damsm")
    return _retrieval(text.sentence, damsm.to_whole(pooled), damsm.gammas[2])


def by_generator(components: Components, pooled: Tensor, text: TextFeatures) -> Tensor:
    """An image that is generated from the caption should retrieve the real one. An image's captions share the noise."""
    generator, backbone, damsm = map(components.trained, ("generator", "trunk", "damsm"))
    noise = generator.noise_for(len(pooled), pooled.device).repeat_interleave(len(text.mask) // len(pooled), dim=0)
    generated = backbone(generator(text, noise).images[-1].float())
    return _retrieval(damsm.to_whole(generated.pooled), damsm.to_whole(pooled), damsm.gammas[2])


def way_back(context: StageContext) -> Callable[[Rows, TextFeatures], Tensor]:
    """For P training images and N captions, the loss [N] of `discriminative.through`."""
    parts = context.components
    through = context.settings.discriminative.through
    if through == "prior":
        return parts.trained("generator").likelihood(context)
    loss = by_damsm if through == "damsm" else by_generator
    features = context.features(parts.trained("trunk"), "train")
    return lambda rows, text: loss(parts, features.at(rows).pooled, text)
