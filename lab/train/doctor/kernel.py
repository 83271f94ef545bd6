"""Winograd's convolution and its two gradients against torch's own, in double precision."""

import torch
import torch.nn.functional as F

from mirrorlab.training.kernels.winograd import PANEL, Winograd

FORMS = ((3, 1, 1), (3, 1, 0), (4, 1, 2), (4, 2, 1))  # the kernel's side, the stride and the padding
SIDES = (6, 8, 22)  # of the inputs; between them they take each size of tile, whole and cut off
TOLERANCES = {"fp32": 1e-5, "bf16": 1e-2}


def kernel_errors(precision: str) -> dict[str, float]:
    """The relative error of each result. The kernel is called directly, since small networks would not choose it."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    random = torch.Generator().manual_seed(0)
    errors = {}
    for side, stride, padding in FORMS:
        for height in SIDES:
            inputs = torch.randn(2 * torch.get_num_threads(), 2 * PANEL, height, height, generator=random).to(dtype)
            kernel = torch.randn(3 * PANEL, 2 * PANEL, side, side, generator=random)
            bias = torch.randn(len(kernel), generator=random)
            exact = inputs.double().requires_grad_(), kernel.double().requires_grad_()
            outputs = F.conv2d(*exact, bias.double(), stride, padding)
            gradient = torch.randn(outputs.shape, generator=random).to(dtype)
            expected = outputs, *torch.autograd.grad(outputs, exact, gradient.double())
            method = Winograd(inputs.shape, outputs.shape, side, stride, padding)
            found = {
                "output": method.convolve(inputs, method.transformed(kernel), bias),
                "inputs' gradient": method.convolve_transposed(gradient, method.transformed(kernel, transposed=True)),
                "kernel's gradient": method.kernel_gradient(inputs, gradient),
            }
            form = f"a {side}x{side} kernel, stride {stride}, padding {padding}, {height} px"
            for (name, ours), theirs in zip(found.items(), expected, strict=True):
                error = ((ours - theirs).norm() / theirs.norm()).nan_to_num(torch.finfo().max)
                errors[f"the {name} of {form}"] = error.item()
    return errors
