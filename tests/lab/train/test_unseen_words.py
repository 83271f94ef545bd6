"""On photographs the default recipe reads words that its training captions lack."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import mirrorlab
from mirrorlab.corpus.examples import Corpus, Example
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.runs.folder import Run
from mirrorlab.shared_encoders.text.bert import Bert
from mirrorlab.train.request import Request
from mirrorlab.train.resume import fitted_to_data

LATENT = Path(__file__).parents[1] / "micro-latent.toml"
STORED = Path(__file__).parents[1] / "stored" / "format-1"
NOTHING = dict.fromkeys(("recipe", "preset", "minutes", "steps", "seed", "start_from", "encoders"))
LETTERS = "abcdefghijklmnopqrstuvwxyz"
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "navy", "crim", "##son", *LETTERS, *(f"##{a}" for a in LETTERS)]


def save_model(folder, seed=0):
    from transformers import BertConfig, BertModel, BertTokenizer

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        BertModel(BertConfig(vocab_size=len(PIECES), **sizes)).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(PIECES), encoding="utf-8")
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def subword(train, source, tmp_path_factory):
    settings = {"text.encoder": "subword", "text.model": str(source), "t2i.generator.prior.sampling_steps": 1}
    settings |= {"report.write": True, "report.samples": 8}
    return train(tmp_path_factory.mktemp("runs") / "subword", recipe=LATENT, settings=settings)


def test_an_experiments_dry_run_times_variants_that_share_the_encoders(source, cli, tmp_path):
    (file := tmp_path / "two.toml").write_text(
        f"""recipe = {json.dumps(str(LATENT))}
        steps = 2
        seeds = [0]
        cycles.measures = []
        settings.text = {{ encoder = "subword", model = {json.dumps(str(source))} }}
        variants = {{ one = {{}}, two.settings.t2i.batch = 6 }}""",
        encoding="utf-8",
    )
    done = cli("experiment", file, "--out", tmp_path / "out", "--dry-run")
    assert (done.code, "failed" in done.err) == (0, False)
    assert "t2i of 'two', seed 0: 2 steps, about" in done.out


def request_of(**options):
    return Request(**NOTHING | {"data": Path(), "settings": {}} | options)


@pytest.mark.parametrize(
    ("options", "encoder"),
    [
        ({}, "subword"),
        ({"preset": "studio"}, "subword"),
        ({"preset": "paper"}, "subword"),
        ({"preset": "tiny"}, "bilstm"),
        ({"preset": "laptop", "data": None}, "bilstm"),
        ({"recipe": "attngan"}, "bilstm"),
        ({"recipe": "mirrorgan-latent", "preset": "studio", "start_from": STORED}, "bilstm"),
    ],
)
def test_only_the_default_recipe_on_photographs_is_pretrained(options, encoder):
    text = request_of(**options).resolve(None)[2].text
    assert text.encoder == encoder
    assert not any(judge in text.pretrained.lower() for judge in ("minilm", "siglip"))


@pytest.mark.parametrize(
    ("caption", "named", "encoder"),
    [("un café noir", {}, "subword"), ("一只狗", {}, "bilstm"), ("一只狗", {"text.model": "mine"}, "subword")],
)
def test_captions_in_another_script_are_learned_from_the_data(caption, named, encoder):
    request = request_of(settings=named)
    corpus = Corpus("folder", {"train": [Example("1", None, (caption,))]})
    assert fitted_to_data(request, "laptop", request.resolve(None)[2], corpus).text.encoder == encoder


def test_unseen_words_are_read_and_only_those_without_pieces_are_dropped(subword, caplog):
    model = mirrorlab.load(subword, device="cpu")
    assert not {"crimson", "navy"} & {*Run.open(subword).vocabulary.words}
    crimson, navy, plain = (model.generate(f"a {word} circle").tobytes() for word in ("crimson", "navy", ""))
    assert len({crimson, navy, plain}) == 3
    assert "dropped" not in caplog.text
    assert model.generate("a красный circle").tobytes() == plain
    assert "dropped the unknown 'красный'" in caplog.text


def test_an_edit_reads_unseen_words(subword):
    model = mirrorlab.load(subword, device="cpu")
    image = model.generate("a red circle")
    assert model.edit(image, "a navy circle") != model.edit(image, "a crimson circle")
    assert open_pipeline(subword, "cpu").prompts.dropped_words("a navy circle") == []


def test_an_unseen_word_gets_the_vector_that_the_vocabulary_would_give_it(subword):
    model = mirrorlab.load(subword, device="cpu")
    encoder, text = model.text_encoder, model.tokenize(["a navy circle", "crimson"])
    vectors = torch.stack([encoder.pieces(["a", "navy", "circle"]), encoder.pieces(["crimson", "a", "a"])])
    torch.testing.assert_close(encoder(text).words, encoder.from_embeddings(vectors, text.mask).words)
    torch.testing.assert_close(encoder(text).sentence[1:], encoder(model.tokenize(["crimson"])).sentence)


def test_only_unseen_words_need_the_model_and_it_must_be_the_same(subword, source, tmp_path):
    drawn = mirrorlab.load(subword, device="cpu").generate("a red circle").tobytes()
    moved = shutil.copytree(subword, tmp_path / "run")
    index = json.loads((moved / "run.json").read_text(encoding="utf-8"))
    index["settings"]["text"]["model"] = str(tmp_path / "other")
    (moved / "run.json").write_text(json.dumps(index), encoding="utf-8")
    assert mirrorlab.load(moved, device="cpu").generate("a red circle").tobytes() == drawn
    with pytest.raises(mirrorlab.InputError, match="no model folder"):
        mirrorlab.load(moved, device="cpu").generate("a navy circle")
    save_model(tmp_path / "other", seed=1)
    with pytest.raises(mirrorlab.InputError, match="not those that this run was trained on"):
        mirrorlab.load(moved, device="cpu").generate("a navy circle")


def test_an_export_and_a_fine_tuned_run_read_unseen_words(subword, train, folder, tmp_path):
    model = mirrorlab.load(subword, device="cpu")
    model.export(tmp_path / "a.safetensors")
    exported = mirrorlab.load(tmp_path / "a.safetensors", device="cpu")
    assert exported.generate("a navy circle") == model.generate("a navy circle")
    data = folder(caption=lambda example: f"navy {example.captions[0]}")
    tuned = train(tmp_path / "tuned", data, recipe=None, start_from=subword, stage="encoders", steps=1)
    row = Run.open(tuned).vocabulary.words.index("navy")
    table = Run.open(tuned).load_weights("text_encoder")["embedding.weight"]
    assert torch.equal(table[row], model.text_encoder.pieces.vector("navy"))


@pytest.mark.slow
def test_onnx_has_the_models_whole_words_too(subword, cli, tmp_path):
    import onnxruntime

    assert cli("export", subword, tmp_path / "a.onnx").code == 0
    session, model = onnxruntime.InferenceSession(tmp_path / "a.onnx"), mirrorlab.load(subword, device="cpu")
    vocabulary = json.loads(session.get_modelmeta().custom_metadata_map["vocabulary"])
    words = np.zeros(session.get_inputs()[0].shape, np.int64)
    words[0, :3] = [vocabulary.index(word) for word in ("a", "navy", "circle")]
    (pixels,) = session.run(None, {"words": words, "noise": model.noise([0]).numpy()})
    assert abs(pixels[0].astype(int) - np.array(model.generate("a navy circle", seed=0))).max() <= 1


@pytest.mark.parametrize("encoder", ["subword", "bert"])
def test_a_continued_run_equals_an_unbroken_one(encoder, train, source, weights, tmp_path):
    options = {
        "stage": "encoders",
        "settings": {"text.encoder": encoder, "text.model": str(source), "text.min_count": 9},
    }
    train(tmp_path / "broken", steps=2, **options)
    assert weights(train(tmp_path / "broken", steps=5, **options)) == weights(
        train(tmp_path / "whole", steps=5, **options)
    )


def test_a_transformer_reads_each_caption_once_in_bounded_memory(source, subword, monkeypatch):
    run, model = Run.open(subword), mirrorlab.load(subword, device="cpu")
    encoder, read, plain = Bert(run.settings.text, run.vocabulary).eval(), [], Bert._read
    monkeypatch.setattr(Bert, "_read", lambda self, some, device: read.extend(some) or plain(self, some, device))
    text = model.tokenize(["navy", "a crimson circle", "navy"])
    first = encoder(text)
    assert torch.equal(encoder(text).words, first.words)
    assert read == [("navy",), ("a", "crimson", "circle")]
    encoder.readings.most_bytes = encoder.readings.held_bytes
    encoder(model.tokenize(["red"]))
    assert encoder.readings.held_bytes <= encoder.readings.most_bytes
    assert torch.equal(encoder(text).words, first.words)
    assert read[2:] == [("red",), ("a", "crimson", "circle")]


def test_a_prompt_may_be_longer_than_the_training_captions(subword, train, tmp_path, caplog):
    longer = train(shutil.copytree(subword, tmp_path / "run"), recipe=None, settings={"sampling.max_words": 20})
    model, start = mirrorlab.load(longer, device="cpu"), "a " * 18
    assert model.settings.text.max_words < 18
    assert model.generate(f"{start} red circle") != model.generate(f"{start} blue square")
    assert "dropped" not in caplog.text
    model.generate(f"{start} red circle above")
    assert "all after word 20 (the run's sampling.max_words): 'above'" in caplog.text
