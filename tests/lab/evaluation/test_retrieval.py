import json

import numpy as np
import pytest

import mirrorlab
from mirrorlab.evaluation.metrics.retrieval import recalls


def test_recall_equals_a_plain_count():
    rng = np.random.default_rng(0)
    images = rng.normal(size=(30, 4))
    owners = np.arange(30).repeat(3)
    texts = images[owners] + rng.normal(size=(90, 4))
    scores = recalls(images, texts, owners, np.arange(90))
    cosines = images @ texts.T
    for k in (1, 5, 10):
        to_text = [row in owners[np.argsort(-cosines[row])[:k]] for row in range(30)]
        to_image = [owners[column] in np.argsort(-cosines[:, column])[:k] for column in range(90)]
        assert scores[f"image_to_text_recall_{k}"].value == pytest.approx(100 * np.mean(to_text))
        assert scores[f"text_to_image_recall_{k}"].value == pytest.approx(100 * np.mean(to_image))


def test_a_shared_wording_fits_both_images_and_a_tie_is_no_hit():
    images = np.array([[1.0, 0], [0.9, 0.1], [0, 1]])
    shared = recalls(images, np.array([[1.0, 0], [1, 0], [0, 1]]), np.arange(3), np.array([0, 0, 1]))
    assert shared["text_to_image_recall_1"].value == shared["image_to_text_recall_1"].value == 100
    assert recalls(np.ones((3, 2)), np.ones((3, 2)), np.arange(3), np.arange(3))["text_to_image_recall_1"].value == 0


def test_the_report_gives_both_directions(latent):
    scores = json.loads((latent / "report.json").read_bytes())["scores"]
    for direction in ("image_to_text", "text_to_image"):
        first, fifth, tenth = (scores[f"{direction}_recall_{k}"]["value"] for k in (1, 5, 10))
        assert first <= fifth <= tenth > 0


def test_search_ranks_by_the_models_embeddings(latent, folder, cli):
    data = folder()
    files = sorted(data.glob("*.png"))
    (data / "broken.png").write_bytes(b"no image")
    model = mirrorlab.load(latent, device="cpu")
    cosines = model.embed_images(files) @ model.embed_texts("a red circle")[0]
    done = cli("search", "a red circle", data, "--model", latent, "--top", 3, "--json", "--device", "cpu")
    assert [row["file"] for row in json.loads(done.out)] == [str(files[row]) for row in cosines.topk(3).indices]
    assert "broken.png" in done.err
    assert cli("search", files[5], data, "--model", latent).out.startswith(f"{files[5]}\t1.000\n")
    assert "knows no word" in cli("search", "zebra", data, "--model", latent).err
