"""What an export holds of its data, and what it says of its weights."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import mirrorlab
from mirrorlab.inference.export.onnx import _clear_annotations
from mirrorlab.inference.pipeline import open_pipeline
from mirrorlab.playground.about import about
from mirrorlab.playground.studies import Studies
from mirrorlab.playground.subject import subjects_of
from mirrorlab.runs import snapshots
from mirrorlab.runs.data import load_with
from mirrorlab.runs.folder import TRAINED_ON, Origin, Run
from mirrorlab.runs.locate import find_run
from mirrorlab.runs.settings import flattened
from mirrorlab.training.checkpoints import load_tensors, save_tensors

TEXT = "a red circle"
PHRASE = "my aunt lives here"  # its words are in the vocabulary; their order is in the captions alone
SECRET = "SECRET"


def photographs(root, numbers):
    root.mkdir(parents=True)
    for number in numbers:
        coarse = np.random.default_rng(number).integers(256, size=(5, 5, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((32, 32)).save(root / f"{SECRET}-{number}.png")
        (root / f"{SECRET}-{number}.txt").write_text(f"{PHRASE} {number}", encoding="utf-8")
    return root


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return photographs(tmp_path_factory.mktemp("data") / f"{SECRET}-photos", range(24))


@pytest.fixture(scope="module")
def private(data, train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / data.name, data, steps=1)


@pytest.fixture
def snapshotted(copied):
    """A reported run of 20 steps, whose best snapshot is of step 2."""
    run = Run.open(copied)
    halved = {
        name: tensor / 2 if "weight" in name else tensor for name, tensor in run.load_weights("generator").items()
    }
    snapshots.keep(run, {"step": 2, snapshots.FIGURE: -1.0}, halved)
    return copied


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def card_of(folder):
    return (folder / "README.md").read_text(encoding="utf-8")


def change_settings(run, changes):
    stored = json.loads((run / "run.json").read_text(encoding="utf-8"))
    for key, value in changes.items():
        table = stored["settings"]
        for name in key.split(".")[:-1]:
            table = table[name]
        table[key.rpartition(".")[2]] = value
    (run / "run.json").write_text(json.dumps(stored), encoding="utf-8")


def test_captions_and_hashes_are_held_only_on_request(private, cli, tmp_path):
    (hashes,) = load_tensors(private / TRAINED_ON)[0].values()
    for options in ([], ["--with-captions"], ["--with-hashes"]):
        assert cli("export", private, tmp_path / "hub", *options).code == 0
        held = all_bytes(tmp_path / "hub")
        assert SECRET.encode() not in held
        assert (PHRASE.encode() in held) == ("--with-captions" in options)
        assert (hashes[0].numpy().tobytes() in held) == ("--with-hashes" in options)
        assert ("hashes of the training" in card_of(tmp_path / "hub")) == ("--with-hashes" in options)
        examples = about(open_pipeline(tmp_path / "hub", "cpu"), draws=True).examples
        assert examples == (Run.open(private).index.examples if "--with-captions" in options else [])


def test_no_setting_or_record_tells_a_name(private, tmp_path, caplog):
    copy = Path(shutil.copytree(private, tmp_path / "run"))
    shutil.copytree(private, copy / "redescriber")
    texts = ["data.pictures", "data.files", "unpaired.pictures", "unpaired.captions", "caption.labelled", "wandb"]
    named = dict.fromkeys([*texts, "redescriber"], f"{SECRET}.txt") | {
        "data.template": f"{SECRET} {{}}",
        "text.model": f"/home/{SECRET}/bert",
        "caption.pretrained": f"C:\\{SECRET}\\bert",
        "caption.vectors": f"../{SECRET}/glove.txt",
        "caption.options": {"mine": {"files": [f"/{SECRET}/a.csv"], "kind": "and/or"}},
    }
    change_settings(copy, named)
    run = Run.open(copy)
    run.index.origin = Origin(preset="tiny", built_in=None, named=flattened(named))
    run.index.started_from = SECRET
    run.index.imported = {f"{SECRET}.pth": "0"}
    run.index.pretrained = {f"/home/{SECRET}/bert": "1", f"yolo:/{SECRET}/parent.pt": "2", "owner/name": "3"}
    run.save()
    save_tensors(copy / "components" / f"{SECRET}.safetensors", {})
    with caplog.at_level("INFO"):
        hub = mirrorlab.load(copy).export(tmp_path / "hub")
    assert SECRET.encode() not in all_bytes(hub)
    assert all(key in caplog.text for key in texts)
    index = Run.open(find_run(hub)).index
    assert (index.settings.text.model, index.settings.caption.pretrained) == ("./bert", "./2-bert")
    assert index.settings.caption.options == {"mine": {"files": ["./a.csv"], "kind": "and/or"}}
    assert index.pretrained == {"./bert": "1", "owner/name": "3"}
    assert index.started_from and index.imported
    assert Run.open(find_run(hub) / "redescriber").holds("captioner")


@pytest.mark.parametrize("kind", ["retrieval", "recall", "precomputed"])
def test_a_model_that_looks_up_captions_needs_the_option(kind, data, train, cli, tmp_path):
    settings = {"caption.model": kind, "task": "caption", "caption.losses": {"coverage": 0, "sentence": 0}}
    if kind == "precomputed":
        captions = [f"{PHRASE} {number}" for number in range(24)]
        np.savez(tmp_path / f"{SECRET}.npz", captions=captions, vectors=np.eye(24, dtype=np.float32))
        vectors = {"text.encoder": kind, "text.vectors": str(tmp_path / f"{SECRET}.npz")}
        settings = {"task": "caption", "encoders.losses.words": 0, **vectors}
    run = train(tmp_path / "run", data, steps=1, settings=settings)
    refused = cli("export", run, tmp_path / "hub")
    assert (refused.code, (tmp_path / "hub").exists()) == (2, False)
    assert kind in refused.err and "--with-captions" in refused.err
    assert cli("export", run, tmp_path / "hub", "--with-captions").code == 0
    assert SECRET.encode() not in all_bytes(tmp_path / "hub")
    assert "it holds: the vocabulary, captions" in card_of(tmp_path / "hub")
    image = next(data.glob("*.png"))
    assert mirrorlab.load(tmp_path / "hub").caption(image) == mirrorlab.load(run).caption(image)


def test_an_export_asks_for_its_data_and_never_counts_as_trained_on_nothing(private, data, train, cli, tmp_path):
    file = mirrorlab.load(private).export(tmp_path / "m.safetensors")
    refused = cli("evaluate", file)
    assert refused.code == 2 and "m.safetensors" in refused.err and "Name the data's folder" in refused.err
    own, exported = (mirrorlab.evaluate(one, data, metrics="bleu_1", quiet=True) for one in (private, file))
    assert exported == own
    tuned = train(tmp_path / "tuned", data, recipe=None, start_from=file, stage="encoders", steps=1)
    assert load_tensors(tuned / TRAINED_ON)[1] == {"complete": False}
    assert mirrorlab.evaluate(tuned, metrics="retrieval")["image_to_text_recall_1"].protocol["overlap_unchecked"]
    assert "Drop --with-hashes" in cli("export", file, tmp_path / "again", "--with-hashes").err


def test_a_local_network_is_found_or_asked_for(train, tmp_path, monkeypatch):
    from transformers import BertConfig, BertModel, BertTokenizer

    bert = tmp_path / SECRET / "bert"
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "red", "circle"]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(pieces), **sizes)).save_pretrained(bert)
    (bert / "vocab.txt").write_text("\n".join(pieces), encoding="utf-8")
    BertTokenizer.from_pretrained(bert).save_pretrained(bert)
    settings = {"text.encoder": "bert", "text.model": str(bert)}
    model = mirrorlab.load(train(tmp_path / "run", stage="encoders", steps=1, settings=settings))
    hub = model.export(tmp_path / "hub")
    expected = model.embed_texts(TEXT)
    assert SECRET.encode() not in all_bytes(hub)
    assert "does not hold: ./bert" in card_of(hub)
    assert torch.equal(mirrorlab.load(hub).embed_texts(TEXT), expected)
    monkeypatch.chdir(tmp_path)
    bert = bert.rename(tmp_path / "away")
    with pytest.raises(mirrorlab.InputError, match="Put a copy named bert into the current folder, or beside"):
        mirrorlab.load(hub).embed_texts(TEXT)
    for place in (hub / "bert", tmp_path / "bert"):
        bert = bert.rename(place)
        assert torch.equal(mirrorlab.load(hub).embed_texts(TEXT), expected)


def test_an_earlier_releases_export_opens_whole(private, tmp_path):
    index = json.loads((private / "run.json").read_text(encoding="utf-8"))
    for later in ("snapshot", "changed", "opened_from"):
        del index[later]
    tensors, files = {}, {}
    for path in [*private.glob("components/*"), private / TRAINED_ON]:
        name = path.relative_to(private).as_posix()
        stored, files[name] = load_tensors(path)
        tensors |= {f"{name}:{key}": tensor for key, tensor in stored.items()}
    old = tmp_path / "old.safetensors"
    save_tensors(old, tensors, {"mirrorlab_export": 1, "indexes": {"run.json": index}, "files": files})
    assert Run.open(find_run(old)).index.model_copy(update={"opened_from": None}) == Run.open(private).index
    assert (find_run(old) / TRAINED_ON).read_bytes() == (private / TRAINED_ON).read_bytes()
    assert PHRASE.encode() not in all_bytes(mirrorlab.load(old).export(tmp_path / "hub"))


@pytest.mark.parametrize("step", [2, "best"])
def test_a_snapshot_keeps_its_step_and_how_it_was_chosen(step, snapshotted, cli, tmp_path):
    file = tmp_path / "early.safetensors"
    assert cli("export", snapshotted, file, "--step", step).code == 0
    assert mirrorlab.load(file).generate(TEXT) == mirrorlab.load(snapshotted, step=2).generate(TEXT)
    assert "Choose from: 2" in cli("evaluate", file, "--step", 20).err
    stated = snapshots.choose(Run.open(snapshotted), step).stated(Run.open(snapshotted))["checkpoint"]
    assert ("on validation data" in stated) == (step == "best")
    for asked in (None, step):
        scores = mirrorlab.evaluate(file, metrics="oracle", step=asked, samples=4, quiet=True)
        assert scores["oracle_count"].protocol["checkpoint"] == stated
    for source in ([file], [snapshotted, "--step", step]):
        assert cli("export", source[0], tmp_path / "hub", *source[1:]).code == 0
        card = card_of(tmp_path / "hub")
        assert "t2i 2\n" in card and f"the snapshot of {stated}\n" in card and "Scores" not in card


def test_a_run_that_trains_on_lends_an_open_model_no_scores(copied, tmp_path):
    model = mirrorlab.load(copied, step=20)
    assert "## Scores" in card_of(model.export(tmp_path / "hub"))
    run = Run.open(copied)
    run.stage("t2i").step = run.stage("t2i").result["step"] = 40
    run.save()
    card = card_of(model.export(tmp_path / "hub"))
    assert "t2i 20\n" in card and "Scores" not in card


def test_changed_weights_claim_no_step(snapshotted, tmp_path):
    model = mirrorlab.load(snapshotted, step="best")
    next(model.generator.parameters()).add_(1)
    file = model.export(tmp_path / "m.safetensors")
    assert open_pipeline(file, "cpu").components.snapshot is None
    assert "Changed after training: generator" in card_of(mirrorlab.load(file).export(tmp_path / "hub"))


def test_the_card_gives_every_flag_and_the_step_that_validation_chose(copied, tmp_path):
    flags = {"seen_in_training": 6, "left_out_as_seen": 3, "judge_in_training": True, "checkpoint": "step 9"}
    protocol = flags | {"notes": ["Few raters."], "trunk": f"/{SECRET}/backbone"}
    scores = {"fid": {"value": 1.5, "protocol": protocol}, "is": {"value": 2, "protocol": {"judge_in_training": False}}}
    (copied / "report.json").write_text(json.dumps({"scores": scores}), encoding="utf-8")
    run = Run.open(copied)
    run.stage("caption").result["step"] = 16
    run.save()
    card = card_of(mirrorlab.load(copied).export(tmp_path / "hub"))
    (row,) = (line for line in card.splitlines() if line.startswith("| fid |"))
    assert all(said in row for said in (*flags, "6 test images were trained", "3 test images were left", "Few raters"))
    assert "| is | 2 |  |  |" in card and SECRET not in card
    assert "caption 16 (chosen on validation data, of 20)" in card


def test_a_damaged_snapshot_spoils_no_other(snapshotted, cli, tmp_path):
    (snapshotted / "snapshots" / "step-000000001.safetensors").touch()
    for step in (2, 20, "best"):
        done = cli("generate", TEXT, "--model", snapshotted, "--step", step, "--out", tmp_path / "images")
        assert done.code == 0 and "step-000000001.safetensors is missing or damaged" in done.err


def test_an_export_never_replaces_its_input(trained, cli, tmp_path):
    hub, file = (mirrorlab.load(trained).export(tmp_path / name) for name in ("hub", "a.safetensors"))
    captioner = tmp_path / "blip"
    captioner.mkdir()
    for name in ("config.json", "model.safetensors"):
        (captioner / name).write_text("{}", encoding="utf-8")
    inside = hub / "mirrorlab.safetensors"
    before = all_bytes(hub), file.read_bytes(), all_bytes(captioner)
    for pair in ((hub, hub), (inside, hub), (hub, inside), (file, file), (captioner, captioner / "model.safetensors")):
        done = cli("export", *pair, "--overwrite")
        assert done.code == 2 and "would be lost" in done.err
    assert (all_bytes(hub), file.read_bytes(), all_bytes(captioner)) == before


def test_an_export_is_unpacked_again_and_named_in_messages(trained, cli, tmp_path):
    file = mirrorlab.load(trained).export(tmp_path / "M.SafeTensors")
    expected = mirrorlab.load(trained).generate(TEXT)
    for damage in (Path.unlink, lambda path: path.write_bytes(b"")):
        for name in ("components/generator.safetensors", "run.json"):
            damage(find_run(file) / name)
            assert mirrorlab.load(file).generate(TEXT) == expected
    written = (find_run(file) / "run.json").stat().st_ino
    assert (find_run(file) / "run.json").stat().st_ino == written
    said = cli("generate", TEXT, "--model", file, "--step", 3, "--out", tmp_path / "images").err
    assert "M.SafeTensors keeps no" in said and os.environ["MIRRORLAB_CACHE"] not in said


def test_onnx_annotations_are_cleared_at_every_level():
    from onnx import helper

    node = helper.make_node("Identity", ["x"], ["y"], doc_string=SECRET)
    node.metadata_props.add(key="stack_trace", value=SECRET)
    branch = helper.make_graph([node], "branch", [], [], doc_string=SECRET)
    graph = helper.make_graph([helper.make_node("If", ["c"], ["y"], then_branch=branch)], "main", [], [])
    model = helper.make_model(graph, functions=[helper.make_function("own", "f", ["x"], ["y"], [node], [])])
    _clear_annotations(model)
    assert SECRET.encode() not in model.SerializeToString()
    assert model.SerializeToString().count(b"Identity") == 2


def test_a_rating_study_leaves_out_what_the_hashes_show_as_trained_on(private, data, tmp_path):
    splits = load_with(data, Run.open(private), None).corpus.splits
    other = tmp_path / "other"
    for split, numbers in {"train": range(30, 36), "val": range(36, 38), "test": range(38, 42)}.items():
        photographs(other / split, numbers)
    for ending in (".png", ".txt"):
        shutil.copy(data / Path(splits["train"][0].id).with_suffix(ending), other / "test" / f"seen{ending}")
    file = mirrorlab.load(private).export(tmp_path / "m.safetensors", with_hashes=True)
    study = Studies(subjects_of([open_pipeline(file, "cpu")]), tmp_path / "ratings.jsonl", other, 4)
    assert sorted(example.captions[0] for example in study.held_out.examples) == [
        f"{PHRASE} {n}" for n in range(38, 42)
    ]
