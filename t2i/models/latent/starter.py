"""A decoder that learned from other images, made to read this run's code.

Each run fits a code of its own. Both codes are linear in a backbone's features, so least squares on the run's images
gives a map from the run's code to the starter's. That map is folded into the layers through which the code enters.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mirrorlab.t2i.base.stages import RunData
from mirrorlab.t2i.models.latent.code import split_code
from mirrorlab.t2i.models.latent.code_stage import spread_features
from mirrorlab.t2i.models.latent.decoder import Decoder
from mirrorlab.training import distributed

FITTED_IMAGES = 1024
RIDGE = 1e-3  # few images leave some components without variance


def why_not_adaptable(starter: Decoder, decoder: Decoder) -> str | None:
    """Only later stages may differ, since they can begin by adding nothing."""
    theirs = starter.settings
    if not (theirs.embedding and decoder.settings.embedding):
        return "Both need t2i.generator.embedding."
    own, offered = ({name: one.shape for name, one in it.first.state_dict().items()} for it in (decoder, starter))
    if own == offered and theirs.code.grid == decoder.settings.code.grid:
        return None
    return (
        f"Its first stage generates {starter.first_size} px and has {theirs.widths[0]} channels, "
        f"with these settings of t2i.generator: max_width={theirs.max_width}, depth={theirs.depth}, "
        f"embedding={theirs.embedding}, noise={theirs.noise}, condition={theirs.condition} and "
        f"code.grid={theirs.code.grid}."
    )


def regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """For [B, places, I] and [B, places, O]: a matrix [O, I] that all places share, and their offsets [places, O]."""
    centred, wanted = ((one - one.mean(dim=0)).flatten(0, 1).double() for one in (inputs, targets))
    gram = centred.T @ centred + RIDGE * len(centred) * torch.eye(centred.shape[1])
    matrix = torch.linalg.solve(gram, centred.T @ wanted).T.to(inputs.dtype)
    return matrix, targets.mean(dim=0) - inputs.mean(dim=0) @ matrix.T


def _codes(part: Callable[[str], Any], run: RunData) -> Tensor:
    batches = spread_features(part("trunk"), run.training_images(), FITTED_IMAGES)
    return distributed.mean(torch.cat([part("code_encoder")(features) for features in batches])).cpu()


@torch.no_grad()
def adapted_decoder(starter: Callable[[str], Any], run: RunData, decoder: Decoder) -> dict[str, Tensor]:
    """The starter's weights, for this run's `decoder`."""
    settings = decoder.settings
    theirs = starter("generator").settings
    whole, cells = split_code(_codes(run.components.trained, run), settings.code)
    their_whole, their_cells = split_code(_codes(starter, run), theirs.code)
    weights = {name: tensor.cpu() for name, tensor in starter("generator").decoder.state_dict().items()}
    weights["projection"] = decoder.projection  # the discriminator's view of the code stays this run's own
    matrix, offsets = regression(whole[:, None], their_whole[:, None])
    weights["to_sentence.bias"] = weights["to_sentence.bias"] + weights["to_sentence.weight"] @ offsets[0]
    weights["to_sentence.weight"] = weights["to_sentence.weight"] @ matrix
    matrix, offsets = regression(cells, their_cells)
    weights["places"] = weights["places"] + offsets @ weights["to_words.weight"].T
    weights["to_words.weight"] = weights["to_words.weight"] @ matrix
    return weights
