"""Moving an official network's tensors to our names, with none left over and none missing."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from mirrorlab.common.errors import InputError
from mirrorlab.runs.importing.files import Network

Change = Callable[[Tensor], Tensor]


def as_linear(weight: Tensor) -> Tensor:
    """Of a convolution that covers one pixel, or its whole input."""
    return weight.flatten(1)


class Move:
    """Fills `wanted`, the state dict of one of our components, of which only the names and shapes are read."""

    def __init__(self, network: Network, wanted: Mapping[str, Tensor]) -> None:
        self.network = network
        self.wanted = wanted
        self._weights: dict[str, Tensor] = {}
        self._left = dict.fromkeys(network.tensors)

    def take(self, key: str) -> Tensor:
        self._left.pop(key, None)
        return self.network[key]

    def put(self, ours: str, tensor: Tensor, official: str) -> None:
        if ours not in self.wanted or tensor.shape != self.wanted[ours].shape:
            raise self.misfit(official)
        self._weights[ours] = tensor

    def tensor(self, official: str, ours: str, change: Change | None = None) -> None:
        try:
            tensor = change(self.take(official)) if change else self.take(official)
        except (RuntimeError, IndexError):
            raise self.misfit(official) from None
        self.put(ours, tensor, official)

    def layer(self, official: str, ours: str, change: Change | None = None) -> None:
        """A layer's weight, through `change`, and whichever of a bias and statistics ours has."""
        self.tensor(f"{official}.weight", f"{ours}.weight", change)
        for name in ("bias", "running_mean", "running_var"):
            if f"{ours}.{name}" in self.wanted:
                self.tensor(f"{official}.{name}", f"{ours}.{name}")
        if (counter := f"{ours}.num_batches_tracked") in self.wanted:
            self._weights[counter] = torch.tensor(0)

    def skip(self, prefix: str) -> None:
        self._left = {key: None for key in self._left if not key.startswith(prefix)}

    def misfit(self, official: str) -> InputError:
        return InputError(
            f"In {self.network.path}, {official} has the shape {list(self.network[official].shape)}, "
            "which does not fit the other layers and files. They must all come from one model."
        )

    def done(self) -> dict[str, Tensor]:
        if self._left:
            raise InputError(
                f"{self.network.path} has layers that the official network lacks, such as {next(iter(self._left))}. "
                "A changed architecture cannot be imported."
            )
        return self._weights
