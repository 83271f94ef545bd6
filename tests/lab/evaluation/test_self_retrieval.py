from types import SimpleNamespace

import numpy as np

import mirrorlab
from mirrorlab.evaluation.metrics.self_retrieval import self_retrieval


def test_a_caption_that_fits_all_images_finds_only_one():
    vectors = np.eye(20) + np.linspace(0, 0.01, 20)[:, None]
    matcher = SimpleNamespace(
        network=SimpleNamespace(name="dinov2"),
        protocol={},
        images=lambda found: found,
        texts=lambda captions: np.stack([np.ones(20) if one == "any" else vectors[int(one)] for one in captions]),
    )
    images = SimpleNamespace(features=lambda network: SimpleNamespace(vectors=vectors))
    scores = self_retrieval(matcher, images, ["any"] * 20, [*map(str, range(20))])
    assert [(one.value, one.real) for one in scores.values()] == [(5, 100), (25, 100), (50, 100)]


def test_it_needs_no_generated_image(trained, monkeypatch):
    monkeypatch.delattr("mirrorlab.evaluation.samples.Samples.generate")
    scores = mirrorlab.evaluate(trained, metrics="self_retrieval", quiet=True)
    assert [*scores] == [f"self_retrieval_{k}_small_judge" for k in (1, 5, 10)]
