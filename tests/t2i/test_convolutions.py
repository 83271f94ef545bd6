from functools import partial

import pytest
import torch
import torch.nn.functional as F

from mirrorlab.t2i.ops import convolutions
from mirrorlab.t2i.ops.convolutions import Convolution, UpConvolution, convolve
from mirrorlab.training.kernels import winograd


@pytest.fixture
def by_products(monkeypatch):
    """Every convolution takes the path of the wide ones, in pieces of 512 pixels. Lists the gradients found so."""
    calls, gradient = [], convolutions._kernel_gradient
    for name, value in {"WIDE": 0, "MANY": 0, "CACHE": 0, "prefers_products": lambda _: True}.items():
        monkeypatch.setattr(convolutions, name, value)
    monkeypatch.setattr(convolutions, "_kernel_gradient", lambda *given: calls.append(given) or gradient(*given))
    return calls


def test_the_folded_convolution_equals_upsampling_and_convolving():
    layer, weight, features = UpConvolution(3, 5), torch.randn(5, 3, 3, 3), torch.randn(2, 3, 4, 4)
    layer.weight.data = layer.from_plain(weight)
    torch.testing.assert_close(layer(features), F.conv2d(F.interpolate(features, scale_factor=2), weight, padding=1))


@pytest.mark.parametrize("products", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_the_matrix_product_equals_the_convolution(stride, products, monkeypatch):
    monkeypatch.setattr(convolutions, "LARGE", 0)
    monkeypatch.setattr(convolutions, "prefers_products", lambda _: products)
    layer, features = Convolution(3, 5, 2 + stride, stride, bias=True), torch.randn(2, 3, 4 * stride, 4 * stride)
    torch.testing.assert_close(layer(features), F.conv2d(features, layer.weight, layer.bias, stride, 1))


@pytest.mark.parametrize("size", [(10, 14), (50, 60)])
@pytest.mark.parametrize(("side", "stride", "up"), [(3, 1, False), (4, 2, False), (4, 2, True)])
def test_gradients_by_products_are_torchs_also_under_a_gradient_penalty(side, stride, up, size, by_products):
    shapes = (5, 3, *size), (3, 2, side, side) if up else (2, 3, side, side), (2,)
    given = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def gradients(result):
        loss = result.sin().sum()
        (slope,) = torch.autograd.grad(loss, given[0], create_graph=True)
        return result, *torch.autograd.grad(loss + slope.square().sum(), given)

    expected = gradients((F.conv_transpose2d if up else F.conv2d)(*given, stride, 1))
    torch.testing.assert_close(gradients(convolve(*given, stride, up)), expected)
    assert len(by_products) == 1  # and none for the penalty's slope, which asked only for the features' gradient


@pytest.mark.parametrize("penalised", [False, True])
@pytest.mark.parametrize(("side", "stride", "up"), [(3, 1, False), (4, 2, False), (4, 2, True)])
def test_gradients_by_winograds_method_are_torchs(side, stride, up, penalised, by_winograd):
    torch.manual_seed(0)
    shapes = (3, 16, 10, 14), (16, 32, side, side) if up else (32, 16, side, side), (32,)
    given = [(torch.randn(shape) / 4).requires_grad_() for shape in shapes]

    def gradients(result):
        loss = result.sin().sum()
        if penalised:
            loss = loss + torch.autograd.grad(loss, given[0], create_graph=True)[0].square().sum()
        return result, *torch.autograd.grad(loss, given)

    expected = gradients((F.conv_transpose2d if up else F.conv2d)(*given, stride, 1))
    for ours, torchs in zip(gradients(convolve(*given, stride, up)), expected, strict=True):
        assert (ours - torchs).norm() < 1e-5 * torchs.norm()
    assert len(by_winograd) == 3


@pytest.mark.parametrize("penalised", [False, True])
def test_in_bf16_winograds_method_is_as_near_to_fp32_as_torch(penalised, by_winograd, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr(winograd, "LEAST_SIDE_IN_BF16", 0)
    torch.manual_seed(0)
    given = [(torch.randn(shape) / 4).requires_grad_() for shape in ((3, 16, 10, 14), (32, 16, 3, 3), (32,))]

    def gradients(convolution, in_bf16):
        with torch.autocast("cpu", enabled=in_bf16):
            result = convolution(*given, 1)
        loss = result.float().sin().sum()
        if penalised:
            loss = loss + torch.autograd.grad(loss, given[0], create_graph=True)[0].square().sum()
        return result, *torch.autograd.grad(loss, given)

    plain = partial(F.conv2d, padding=1)
    for ours, torchs, exact in zip(
        gradients(convolve, True), gradients(plain, True), gradients(plain, False), strict=True
    ):
        assert ours.dtype == torchs.dtype
        assert (ours - exact).norm() < 1.5 * (torchs - exact).norm()
    assert len(by_winograd) == 3
