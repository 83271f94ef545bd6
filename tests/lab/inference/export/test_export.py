import json
import shutil

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard

import mirrorlab
from mirrorlab.runs.folder import Run
from mirrorlab.training.checkpoints import load_tensors, save_tensors

TEXT = "a red circle"


@pytest.fixture(scope="module")
def exported(latent, tmp_path_factory):
    return mirrorlab.load(latent).export(tmp_path_factory.mktemp("shared") / "mine.safetensors")


def says_and_draws(place):
    model = mirrorlab.load(place)
    image = model.generate(TEXT)
    return image.tobytes(), model.caption(image)


def test_a_file_serves_as_its_run_does(exported, latent, train, cli, tmp_path):
    assert says_and_draws(exported) == says_and_draws(latent)
    assert not any("optimiser" in name for name in load_tensors(exported)[0])
    assert cli("generate", TEXT, "--model", exported, "--out", tmp_path / "images").code == 0
    assert cli("evaluate", exported, "--metrics", "retrieval").code == 0
    assert Run.open(train(tmp_path / "tuned", recipe=None, start_from=exported, steps=1)).index.started_from == "mine"


def test_a_folder_has_a_card_and_loads_by_its_hub_name(latent, cli, tmp_path, monkeypatch):
    assert cli("export", latent, tmp_path / "for hub").code == 0
    card = ModelCard.load(tmp_path / "for hub" / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("mirrorlab", "text-to-image")
    assert "| cider_d |" in card.text
    assert says_and_draws(tmp_path / "for hub") == says_and_draws(latent)

    def download(name, file):
        if name != "someone/flowers":
            raise OSError("Repository Not Found")
        return str(tmp_path / "for hub" / file)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    assert says_and_draws("someone/flowers") == says_and_draws(latent)
    with pytest.raises(mirrorlab.InputError, match="does not exist here, and the Hugging Face Hub gives no model"):
        mirrorlab.load("someone/else")
    with pytest.raises(mirrorlab.InputError, match="is not a run: it does not exist"):
        mirrorlab.load("runs/typo")


def test_changed_weights_are_exported_without_the_old_scores(latent, tmp_path):
    model = mirrorlab.load(latent)
    model.generator.decoder.to_rgb[0].weight.mul_(-1)
    folder = model.export(tmp_path / "changed")
    assert mirrorlab.load(folder).generate(TEXT) == model.generate(TEXT) != mirrorlab.load(latent).generate(TEXT)
    assert "Scores" not in (folder / "README.md").read_text(encoding="utf-8")


def test_a_users_file_and_an_unknown_ending_are_refused(latent, cli, tmp_path):
    (tmp_path / "README.md").write_text("mine", encoding="utf-8")
    assert "--overwrite" in cli("export", latent, tmp_path).err
    assert "is neither" in cli("export", latent, tmp_path / "model.pt").err
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]


def test_files_that_are_no_sound_export_are_named(exported, latent, tmp_path):
    tensors, notes = load_tensors(exported)
    (tmp_path / "cut.safetensors").write_bytes(exported.read_bytes()[:-9])
    shutil.copy(latent / "components" / "generator.safetensors", tmp_path / "part.safetensors")
    save_tensors(tmp_path / "newer.safetensors", tensors, notes | {"mirrorlab_export": 2})
    save_tensors(tmp_path / "astray.safetensors", tensors, notes | {"files": {"../beside": None}})
    for name, said in {"cut": "damaged", "part": "no whole model", "newer": "Upgrade", "astray": "names the"}.items():
        with pytest.raises(mirrorlab.InputError, match=said):
            mirrorlab.load(tmp_path / f"{name}.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("run", ["latent", "trained"])
def test_onnxruntime_draws_what_torch_draws(run, request, cli, tmp_path):
    import onnxruntime

    model = mirrorlab.load(run := request.getfixturevalue(run), device="cpu")
    done = cli("export", run, tmp_path / "a.onnx")
    assert done.code == 0 and "can take minutes" in done.err
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    vocabulary = json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"])
    for seed, text in enumerate((TEXT, "a blue square above a green circle")):
        words = np.zeros(session.get_inputs()[0].shape, np.int64)
        words[0, : len(text.split())] = [vocabulary.index(word) for word in text.split()]
        (pixels,) = session.run(None, {"words": words, "noise": model.noise([seed]).numpy()})
        assert abs(pixels[0].astype(int) - np.array(model.generate(text, seed=seed))).max() <= 1
    assert torch.__path__[0].encode() not in (tmp_path / "a.onnx").read_bytes()
