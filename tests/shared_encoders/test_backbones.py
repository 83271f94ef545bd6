"""What backbones declare about themselves."""

import subprocess
import sys

import pytest
import torch

from mirrorlab import InputError
from mirrorlab.shared_encoders.image import BACKBONES, BackboneSettings, build_backbone


@pytest.mark.slow
def test_importing_the_backbones_imports_none_of_their_libraries():
    code = "import sys, mirrorlab.shared_encoders.image; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert {backbone.__module__ for backbone in BACKBONES.values()} <= {*imported}
    assert not {"timm", "transformers", "ultralytics"} & {*imported}


@pytest.mark.parametrize(
    ("name", "kind", "fixed"),
    [
        ("small", "small", False),
        ("imported-inception", "imported-inception", False),
        ("pixels", "pixels", True),
        ("shapes", "shapes", True),
        ("resnet18.a1_in1k", "timm", True),
        ("hf_hub:timm/resnet18.a1_in1k", "timm", True),
        ("transformers:facebook/dinov2-small", "transformers", True),
        ("detr:facebook/detr-resnet-50", "detr", True),
        ("yolo:weights.pt", "yolo", True),
        ("files:features.tsv", "files", True),
    ],
)
def test_a_name_chooses_its_backbone(name, kind, fixed):
    settings = BackboneSettings(name=name)
    settings.backbone.check(settings)
    assert (settings.kind, settings.fixed) == (kind, fixed)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "small", "regions": (3,)}, "between 0 and 2"),
        ({"name": "resnet18", "levels": (1, 2), "regions": (-3,)}, "between 0 and 1"),
        *[({"name": kind}, f"{kind}:NAME_OR_PATH") for kind in ("transformers", "detr", "yolo", "files")],
        *[({"name": name, "tune": True}, "cannot be tuned") for name in ("pixels", "shapes", "detr:x", "files:x")],
    ],
)
def test_a_backbone_refuses_what_it_cannot_be_built_from(options, cause):
    settings = BackboneSettings(**options)
    with pytest.raises(InputError, match=cause):
        settings.backbone.check(settings)


@pytest.mark.parametrize("name", ["small", "pixels", "shapes"])
def test_a_backbone_gives_what_it_declares(name):
    backbone = build_backbone(BackboneSettings(name=name), 32)
    features = backbone(torch.zeros(2, 3, 32, 32))
    assert (features.boxes is not None) == backbone.gives_boxes
    assert (features.kinds is not None) == backbone.detects_objects
    assert backbone.frozen != backbone.weights_from_run


def test_a_models_own_pooled_output_can_lead_the_pooled_vector(tmp_path):
    from transformers import SiglipImageProcessor, SiglipVisionConfig, SiglipVisionModel, ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"image_size": 16, "patch_size": 8}
    siglip = SiglipVisionModel(SiglipVisionConfig(**sizes)).eval()
    for name, model in (("siglip", siglip), ("vit", ViTModel(ViTConfig(**sizes)))):
        model.save_pretrained(tmp_path / name)
        SiglipImageProcessor().save_pretrained(tmp_path / name)

    def backbone(name, pooler):
        return build_backbone(BackboneSettings(name=f"transformers:{tmp_path / name}", pooler=pooler), 16)

    images = 2 * torch.rand(2, 3, 16, 16) - 1
    own = torch.nn.functional.layer_norm(siglip(pixel_values=images).pooler_output, (8,))
    expected = torch.cat([own, backbone("siglip", False)(images).pooled], dim=1)
    torch.testing.assert_close(backbone("siglip", True)(images).pooled, expected)
    with pytest.raises(InputError, match="no pooled output"):
        backbone("vit", True)
