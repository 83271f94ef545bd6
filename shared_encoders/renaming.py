"""A fine-tuned network's stored weights, after its library has renamed its layers."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher

import numpy as np
import torch
from torch import Tensor

Shapes = tuple[tuple[str, torch.Size], ...]
"""Of a layer's tensors, by the last parts of their names."""


def _layers(weights: Mapping[str, Tensor], known: Collection[str]) -> dict[Shapes, dict[str, Tensor]]:
    """The layers whose tensors are not `known`, each as one vector, grouped by their shapes."""
    tensors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name in sorted(weights.keys() - set(known)):
        layer, _, last = name.rpartition(".")
        tensors[layer][last] = weights[name]
    groups: dict[Shapes, dict[str, Tensor]] = defaultdict(dict)
    for layer, own in tensors.items():
        shapes = tuple((last, tensor.shape) for last, tensor in own.items())
        groups[shapes][layer] = torch.cat([tensor.detach().cpu().float().flatten() for tensor in own.values()])
    return groups


def new_names(stored: Mapping[str, Tensor], pretrained: Mapping[str, Tensor]) -> dict[str, str]:
    """For each stored name that the network lacks, its name there.

    Fine-tuning moves a layer far less than layers lie apart, so each is the pretrained layer nearest to it. Among
    equal ones, the more similar name decides. Layers that have no counterpart of their shape are left out.
    """
    from scipy.optimize import linear_sum_assignment

    names: dict[str, str] = {}
    present = _layers(pretrained, stored)
    for shapes, old in _layers(stored, pretrained).items():
        new = present.get(shapes, {})
        if len(new) != len(old):
            continue
        distances = np.array([[torch.dist(one, other).item() ** 2 for other in new.values()] for one in old.values()])
        likeness = np.array([[SequenceMatcher(None, one, other).ratio() for other in new] for one in old])
        _, columns = linear_sum_assignment(distances - 1e-9 * likeness)
        for layer, counterpart in zip(old, np.array([*new])[columns], strict=True):
            names |= {f"{layer}.{last}": f"{counterpart}.{last}" for last, _ in shapes}
    return names
