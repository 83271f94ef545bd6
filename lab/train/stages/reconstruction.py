"""Three ways from a caption back to its image, each as a loss for `caption/discriminative.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from mirrorlab.runs.components import Components
from mirrorlab.shared_encoders.damsm import cosines
from mirrorlab.shared_encoders.text import TextFeatures
from mirrorlab.t2i.models.latent.generator import LatentGenerator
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


def by_prior(components: Components, codes: Tensor, text: TextFeatures) -> Tensor:
    """The prior should find the image's code likely under the caption."""
    generator = components.trained("generator")
    assert isinstance(generator, LatentGenerator)
    return generator.prior.errors(codes, text)


def by_generator(components: Components, pooled: Tensor, text: TextFeatures) -> Tensor:
    """An image that is generated from the caption should retrieve the real one. An image's captions share the noise."""
    generator, backbone, damsm = map(components.trained, ("generator", "trunk", "damsm"))
    noise = generator.noise_for(len(pooled), pooled.device).repeat_interleave(len(text.mask) // len(pooled), dim=0)
    generated = backbone(generator(text, noise).images[-1].float())
    return _retrieval(damsm.to_whole(generated.pooled), damsm.to_whole(pooled), damsm.gammas[2])


@dataclass(frozen=True)
class Route:
    loss: Callable[[Components, Tensor, TextFeatures], Tensor]
    to_code: bool = False  # it leads back to the images' codes; otherwise to the backbone's pooled features


ROUTES: Mapping[str, Route] = {
    "damsm": Route(by_damsm),
    "prior": Route(by_prior, to_code=True),
    "generator": Route(by_generator),
}
