"""Which weights a dry run's steps did not teach, leaving out those that are not meant to learn in that stage."""

from collections.abc import Iterator

from torch import nn

from mirrorlab.caption.captioner import Captioner
from mirrorlab.runs.context import StageContext
from mirrorlab.shared_encoders.pretrained import Tuned
from mirrorlab.t2i.base.discriminator import Discriminator
from mirrorlab.train.stages.encoders import has_negatives
from mirrorlab.train.stages.graph import Stage
from mirrorlab.training.registry import is_built_in
from mirrorlab.training.trainer import Trainer


def learners(context: StageContext, stage: Stage) -> list[str]:
    """The networks that the stage's losses are meant to teach."""
    if stage.name != "encoders":
        return [name for name in stage.makes if name != "discriminator" or context.settings.is_adversarial]
    matches = any(weight for name, weight in context.settings.encoders.losses.items() if name != "autoencoder")
    if matches and has_negatives(context.pairs("train").examples):
        return list(stage.makes)
    return ["text_encoder", "text_decoder"] if "text_decoder" in stage.makes else []


def _gradients(trainer: Trainer) -> dict[int, bool]:
    """By the id of each weight that a loss has reached, whether its gradient was ever other than zero."""
    states = (entry for optimiser in trainer.optimisers.values() for entry in optimiser.state.items())
    return {id(weight): bool(moments["exp_avg_sq"].any()) for weight, moments in states}


def untaught_networks(trainer: Trainer, names: list[str]) -> Iterator[str]:
    gradients = _gradients(trainer)
    for name in names:
        weights = [weight for weight in trainer.live[name].parameters() if weight.requires_grad]
        if weights and not any(gradients.get(id(weight)) for weight in weights):
            yield name


def untaught_weights(trainer: Trainer, names: list[str]) -> Iterator[str]:
    """Those that no loss reaches, and in a network with parts of the user's also matrices whose gradient is zero.

    Elsewhere a zero is no fault: a hinge loss cancels that of a bias, and a few batches may have no use for a layer.
    """
    gradients = _gradients(trainer)
    for name in names:
        network = trainer.live[name]
        is_own = any(not is_built_in(part) and not part.__module__.startswith("torch.") for part in network.modules())
        spare = {id(weight) for part in _spare_parts(name, network) for weight in part.parameters()}
        for key, weight in network.named_parameters(prefix=name):
            lacks = id(weight) not in gradients or (is_own and weight.ndim > 1 and not gradients[id(weight)])
            if lacks and weight.requires_grad and id(weight) not in spare:
                yield key


def _spare_parts(name: str, network: nn.Module) -> Iterator[nn.Module]:
    """The parts that may hold layers for losses which this stage does not have."""
    if isinstance(network, Discriminator) and is_built_in(network):
        yield network  # its heads have an output for every loss
    if isinstance(network, Captioner) and name != "captioner":
        yield network  # a later stage trains it on, with fewer losses
    for key, part in network.named_modules():
        if isinstance(part, Tuned) or (isinstance(network, Captioner) and key.endswith("to_sentence")):
            yield part
