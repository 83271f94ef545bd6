"""A run outlives an upgrade that renames a pretrained network's tensors."""

import json
from collections import OrderedDict

import pytest
import timm
import torch
from torch import nn

import mirrorlab
from mirrorlab.shared_encoders.pretrained import Pretrained, Tuned
from mirrorlab.training.checkpoints import digest

OLD, NEW = ("query", "key", "norm1", "norm2", "output"), ("q_proj", "k_proj", "norm1_a", "norm2_a", "dense")


def network(names, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        layers = nn.Linear(8, 8), nn.Linear(8, 8), nn.LayerNorm(8), nn.LayerNorm(8), nn.Linear(8, 2)
    return nn.Sequential(OrderedDict(zip(names, layers, strict=True)))


def test_a_hash_follows_the_values_and_not_their_names():
    renamed = network(NEW)
    renamed.register_buffer("position_ids", torch.arange(4))
    assert Pretrained("n", renamed).sha256 == Pretrained("n", network(OLD)).sha256
    renamed.dense.bias.data[0] += 1e-6
    assert Pretrained("n", renamed).sha256 != Pretrained("n", network(OLD)).sha256


def test_tuned_weights_load_under_new_names():
    before, after = Tuned(network(OLD)), Tuned(network(NEW))
    for weight in before.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    after.load_state_dict(before.state_dict())
    inputs = torch.randn(3, 8)
    assert torch.equal(after(inputs), before(inputs))


def test_weights_of_another_shape_are_still_refused():
    other = network(NEW)
    other.dense = nn.Linear(8, 3)
    with pytest.raises(RuntimeError, match="Missing key"):
        Tuned(other).load_state_dict(Tuned(network(OLD)).state_dict())


class Backbone(nn.Sequential):
    """What timm gives, in a version that calls its layers by these names."""

    def __init__(self, names, seed):
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            layers = nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        super().__init__(OrderedDict(zip(names, layers, strict=True)))
        self.pretrained_cfg = {"mean": [0.5] * 3, "std": [0.5] * 3}

    def forward(self, pictures):
        return [super().forward(pictures)]


@pytest.fixture
def library(monkeypatch):
    return lambda names, seed=0: monkeypatch.setattr(timm, "create_model", lambda *_, **__: Backbone(names, seed))


def trained_on_backbone(out, tune):
    backbone = {"name": "backbone", "levels": [0], "regions": [0], "tune": tune}
    caption = {"embedding": "own", "losses": {"sentence": 0.0}, "batch": 4}
    settings = {"scenes": 16, "report.write": False, "trunk": backbone, "caption": caption}
    return mirrorlab.run(out=out, recipe="sat", steps=2, settings=settings, device="cpu", quiet=True)


def features_of(run):
    from mirrorlab.inference.pipeline import open_pipeline

    return open_pipeline(run, "cpu").components.trained("trunk")(torch.ones(1, 3, 32, 32)).regions


@pytest.mark.parametrize("tune", [False, True])
def test_a_run_opens_and_trains_on_after_the_upgrade(library, tmp_path, caplog, tune):
    library("abc")
    before = features_of(trained_on_backbone(tmp_path, tune))
    library("zyx")
    assert torch.equal(features_of(tmp_path), before)
    mirrorlab.run(out=tmp_path, steps=3, device="cpu", quiet=True)
    assert "cannot confirm" not in caplog.text


def test_a_hash_with_names_is_confirmed_and_replaced_or_else_gets_a_warning(library, tmp_path, caplog):
    library("abc")
    path = trained_on_backbone(tmp_path, tune=False) / "run.json"
    stored = json.loads(path.read_text(encoding="utf-8"))
    with_names = {"backbone": digest(Backbone("abc", 0).state_dict())}
    path.write_text(json.dumps(stored | {"pretrained": with_names}), encoding="utf-8")
    before = features_of(tmp_path)
    assert "cannot confirm" not in caplog.text
    library("zyx")
    assert torch.equal(features_of(tmp_path), before)
    assert "cannot confirm" in caplog.text
    library("abc")
    mirrorlab.run(out=tmp_path, steps=3, device="cpu", quiet=True)
    assert json.loads(path.read_text(encoding="utf-8"))["pretrained"] == stored["pretrained"]
    library("abc", seed=1)
    with pytest.raises(mirrorlab.InputError, match="not those that"):
        features_of(tmp_path)
