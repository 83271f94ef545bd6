"""Networks that a component uses but does not own."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from torch import Tensor, nn

from mirrorlab.shared_encoders.renaming import new_names
from mirrorlab.training.checkpoints import digest

VALUES = "values:"
"""Marks a hash that leaves out the tensors' names."""


class ExternalModule(nn.Module):
    """Wraps another component's network. It follows its holder to a device, but is never trained, copied or stored."""

    network: Any

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        object.__setattr__(self, "network", network)  # not registered, so not among the holder's weights

    def forward(self, *arguments: Any, **named: Any) -> Any:
        return self.network(*arguments, **named)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.network._apply(fn)
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Pretrained(ExternalModule):
    """A frozen network from a model hub or a folder. A run refers to it by name and hash."""

    def __init__(self, name: str, network: nn.Module, unused: str | None = None) -> None:
        super().__init__(network.eval().requires_grad_(False))
        weights = {key: value for key, value in network.state_dict().items() if not (unused and key.startswith(unused))}
        self.name = name
        self.sha256 = values_digest(weights)
        self.as_loaded = weights  # before any folding; a run lets go of these once it has checked them


def values_digest(weights: Mapping[str, Tensor]) -> str:
    """Of the learned values alone: a library may rename, reorder or tie tensors, and add counters or index tables."""
    each = {digest({"": tensor.flatten()}) for tensor in weights.values() if tensor.is_floating_point()}
    return VALUES + digest({}, " ".join(sorted(each)))


class Tuned(nn.Module):
    """A pretrained network that trains on, and so is stored. Its dropout stays off and its statistics stay fixed."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_()
        first: dict[int, str] = {}
        named = self.named_parameters(remove_duplicate=False)
        self.tied = {name: first[id(weight)] for name, weight in named if first.setdefault(id(weight), name) != name}
        self.register_state_dict_post_hook(_drop_tied)
        self.register_load_state_dict_pre_hook(_restore_names)

    def forward(self, *arguments: Any, **named: Any) -> Any:
        return self.network(*arguments, **named)

    def train(self, mode: bool = True) -> Self:
        return self


def _drop_tied(tuned: Tuned, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """A weight that has two names is stored, and averaged, once."""
    for name in tuned.tied:
        del weights[prefix + name]


def _restore_names(tuned: Tuned, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Follows the library's renaming, and then gives tied weights their other names."""
    stored = {name: tensor for name, tensor in weights.items() if name.startswith(prefix)}
    for old, new in new_names(stored, tuned.state_dict(prefix=prefix)).items():
        weights[new] = weights.pop(old)
    weights |= {prefix + name: weights[prefix + kept] for name, kept in tuned.tied.items() if prefix + kept in weights}


def pretrained_parts(component: nn.Module) -> list[Pretrained]:
    return [part for part in component.modules() if isinstance(part, Pretrained)]


def pretrained_in(component: nn.Module) -> dict[str, str]:
    return {part.name: part.sha256 for part in pretrained_parts(component)}
