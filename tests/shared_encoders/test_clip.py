"""The two towers of a CLIP-like model as shared encoders."""

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

from mirrorlab.common.errors import InputError
from mirrorlab.shared_encoders.frozen import speed_up_linear_layers
from mirrorlab.shared_encoders.image import BackboneSettings, build_backbone
from mirrorlab.shared_encoders.text import TEXT_ENCODERS, TextSettings


def image_tower(folder, **changes):
    return build_backbone(BackboneSettings(**{"name": f"clip:{folder}", "blocks": (0, 2)} | changes), 32)


def pooled(output):
    return getattr(output, "pooler_output", output)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_both_embeddings_are_the_librarys(kind, clip_like, vocabulary, text):
    folder = clip_like(kind)
    model, images = AutoModel.from_pretrained(folder), torch.rand(3, 3, 32, 32) * 2 - 1
    expected = pooled(model.get_image_features(pixel_values=images))
    torch.testing.assert_close(image_tower(folder)(images).pooled, 4 * F.normalize(expected), atol=1e-4, rtol=1e-3)
    encoder = TEXT_ENCODERS["clip"](TextSettings(model=str(folder), width=16), vocabulary)
    captions = ["a left c", "an unknown word"]
    padding = {"padding": "max_length", "max_length": 64} if kind == "siglip" else {"padding": True}
    pieces = AutoTokenizer.from_pretrained(folder)(captions, return_tensors="pt", **padding)
    cosines = encoder(text(*captions)).sentence @ F.normalize(pooled(model.get_text_features(**pieces))).T / 4
    assert cosines.diagonal().min() > 0.9995 > cosines[0, 1]  # it may read in bf16


def test_a_prompt_acts_from_its_block_on_and_leaves_no_token(clip_like):
    tower, patches = image_tower(clip_like("clip")), torch.randn(2, 16, 4, 4)
    plain, prompted = (tower.transformed(patches, prompts) for prompts in ({}, {1: torch.randn(2, 16)}))
    assert [torch.equal(*pair) for pair in zip(plain, prompted, strict=True)] == [True, False, False]
    assert {tokens.shape for tokens in prompted} == {(2, 17, 16)}


def test_a_smaller_image_keeps_the_positions_at_the_edges(clip_like):
    tower = image_tower(clip_like("siglip"), size=16)
    positions = tower.network.network["tower"].embeddings.position_embedding.weight
    assert torch.equal(tower._embedded(torch.zeros(1, 16, 2, 2))[0], positions[[0, 3, 12, 15]])


def test_sizes_that_do_not_fit_the_model_are_named(clip_like, vocabulary):
    folder = clip_like("clip")
    with pytest.raises(InputError, match="multiple of 8"):
        image_tower(folder, size=20)
    with pytest.raises(InputError, match="has 3 blocks"):
        image_tower(folder, blocks=(3,))
    with pytest.raises(InputError, match=r"Set text\.width=16"):
        TEXT_ENCODERS["clip"](TextSettings(model=str(folder), width=8), vocabulary)


@pytest.mark.parametrize("lower", [False, True])
def test_a_frozen_linear_layer_gives_what_it_gave(lower):
    layer, features = torch.nn.Linear(8, 4).requires_grad_(False), torch.randn(3, 8)
    with torch.autocast("cpu", torch.bfloat16, enabled=lower):
        before = layer(features)
        speed_up_linear_layers(layer)
        assert torch.equal(layer(features), before) and layer.weight.dtype == torch.float32
