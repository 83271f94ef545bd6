"""A vision transformer beside the backbone."""

import pytest
import torch

from mirrorlab import InputError
from mirrorlab.shared_encoders.image import BackboneSettings, build_backbone
from mirrorlab.shared_encoders.pretrained import pretrained_in
from mirrorlab.t2i.losses.reconstruction import feature_error

pytestmark = pytest.mark.usefixtures("seeded_hub")


def backbone(tune=False, **vit):
    vit = {"name": "test_vit", "size": 64, "levels": (0, 1, 3)} | vit
    return build_backbone(BackboneSettings(name="resnet10t", levels=(0, 1, 2), tune=tune, vit=vit), 32)


def images(seed=0):
    return torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(seed)) * 2 - 1


@pytest.mark.parametrize("size", [32, 64])
def test_its_features_follow_the_backbones_own(size):
    joined = backbone(size=size)
    both, alone, added = joined(images()), backbone(name="none")(images()), joined.vit(images())
    assert [level.shape[-1] for level in both.maps] == [16, 8, 4, *[size // 16] * 3]
    assert torch.equal(both.pooled, torch.cat([alone.pooled, added.pooled], dim=1))
    own, others = both.regions.split([alone.regions.shape[-1], added.regions.shape[-1]], dim=-1)
    assert torch.equal(own, alone.regions)
    assert torch.allclose(others[:, [0, 3, -1]], added.regions[:, [0, size // 16 - 1, -1]], atol=1e-5)  # corners


def test_images_are_compared_by_the_coarse_maps_of_both_networks():
    joined, alone = backbone(), backbone(name=None)
    errors = [feature_error(one, one(images()), one(images(1))) for one in (joined, alone, joined.vit)]
    assert errors[0].item() == pytest.approx((errors[1] + errors[2]).item())


def test_its_gradient_reaches_the_image_and_none_of_its_weights():
    vit, seen = backbone().vit, images().requires_grad_()
    vit(seen).pooled[:, 0].sum().backward()
    assert seen.grad.abs().sum() > 0
    assert all(weight.grad is None for weight in vit.network.network.parameters())


def test_it_is_tuned_with_the_backbone():
    tuned = backbone(tune=True)
    tuned(images()).pooled[:, -1].sum().backward()
    assert all(weight.grad is not None for weight in tuned.vit.parameters())


def test_its_hash_is_that_of_the_published_weights_whatever_is_taken_of_them(seeded_hub):
    first = pretrained_in(backbone())
    assert pretrained_in(backbone(size=32, levels=(0,))) == first
    seeded_hub[0] = 1
    assert pretrained_in(backbone())["test_vit"] != first["test_vit"]


@pytest.mark.parametrize(
    ("vit", "cause"),
    [
        ({"name": "resnet10t"}, "not a vision transformer"),
        ({"levels": (1, 40)}, "no level 40"),
        ({"size": 40}, "multiple of 16"),
        ({"name": "vit_absent"}, "vit_absent cannot be loaded"),
    ],
)
def test_what_cannot_serve_is_refused(vit, cause):
    with pytest.raises(InputError, match=cause):
        backbone(**vit)
