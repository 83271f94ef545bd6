"""What users of other caption scorers have run into."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mirrorlab.eval.captions import score_captions, score_each
from mirrorlab.eval.captions.metrics.toolkit import toolkit_folder


def test_cider_of_one_image_is_explained_and_can_be_had(cli, scored, save, references, references_file, tmp_path):
    one = save("one.json", [{"image_id": 1, "caption": references[1][0]}])
    arguments = [one, references_file, "--metrics", "cider_d"]
    outcome = cli("score", "captions", *arguments, "--save-frequencies", tmp_path / "df.json")
    assert outcome.out.split() == ["cider_d", "0.0000"]
    assert "always 0" in outcome.err
    assert "--frequencies" in outcome.err
    assert scored(*arguments, "--frequencies", tmp_path / "df.json")["cider_d"]["value"] > 10 / 3


@pytest.mark.parametrize("first", ["a dog\rruns", "a dog\nruns", "a dog\u2028runs", "a dog ||| runs", "", "..."])
def test_every_caption_stays_with_its_image(scored, save, small_language, tmp_path, first):
    ours, theirs = {"1": first, "2": "a cat", "3": "a bird"}, {"1": ["a dog runs"], "2": ["a cat"], "3": ["a bird"]}
    each = score_each(ours, theirs, ["rouge_l", "meteor"], meteor_data=small_language)
    for values in each.values():
        assert (values["2"], values["3"]) == (1, 1)
        assert (values["1"] > 0) == ("dog" in first)
    assert (each["rouge_l"]["1"] == 1) == (first.split() == ["a", "dog", "runs"])
    results = save("ours.json", [{"image_id": name, "caption": text} for name, text in ours.items()])
    options = ["--metrics", "rouge_l,meteor", "--meteor-data", small_language, "--per-picture", tmp_path / "each.json"]
    scored(results, save("theirs.json", theirs), *options)
    assert json.loads((tmp_path / "each.json").read_bytes())["pictures"] == each


def start(arguments, folder, **environment):
    """`mirrorlab score captions` in a process of its own, in which importing torch is an error."""
    code = "import sys; sys.modules['torch'] = None; from mirrorlab.cli import main; main()"
    command = [sys.executable, "-c", code, "score", "captions", *map(str, arguments), "--json"]
    return subprocess.Popen(command, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE)


def test_no_java_a_folder_with_a_space_and_a_german_locale(toolkit, scored, results_file, references_file, tmp_path):
    usual = scored(results_file, references_file)
    assert list(usual) == ["bleu_1", "bleu_2", "bleu_3", "bleu_4", "meteor", "rouge_l", "cider", "cider_d"]
    folder = tmp_path / "Meine Läufe"
    folder.mkdir()
    paths = [shutil.copy(path, folder) for path in (results_file, references_file)]
    process = start(paths, folder, PATH=str(folder), JAVA_HOME="", LC_ALL="de_DE.UTF-8", LANG="de_DE.UTF-8")
    assert json.loads(process.communicate()[0])["scores"] == usual


def test_every_metric_offline_without_spice(cli, results_file, references_file, small_language, save, monkeypatch):
    def refuse(*arguments, **options):
        raise AssertionError("nothing may be fetched or started")

    monkeypatch.setattr("socket.socket.connect", refuse)
    monkeypatch.setattr("mirrorlab.eval.captions.metrics.spice._run", refuse)
    options = ["--metrics", "all", "--meteor-data", small_language, "--spice-jar", save("spice-1.0.jar", "")]
    outcome = cli("score", "captions", results_file, references_file, *options, "--json")
    scores = json.loads(outcome.out)["scores"]
    assert {"bleu_4", "meteor", "rouge_w", "cider_d", "vocabulary"} <= scores.keys()
    assert "spice" not in scores
    assert outcome.err.count("stanford-corenlp-3.6.0.jar") == 1


def test_the_notice_about_spice_comes_before_any_scoring(candidates, references, tmp_path, monkeypatch, caplog):
    from mirrorlab.eval.captions import scorer

    said, original = [], scorer.rouge_l
    monkeypatch.setattr(scorer, "rouge_l", lambda *arguments: said.append(caplog.text) or original(*arguments))
    score_captions(candidates, references, ["rouge_l", "spice"], spice_jar=tmp_path / "absent.jar")
    assert "absent.jar" in said[0]


def test_two_evaluations_at_once_write_only_to_the_cache(results_file, references_file, small_language, tmp_path):
    from mirrorlab.eval import captions

    def listing():
        folders = filter(None, [small_language, Path(captions.__file__).parent, toolkit_folder("meteor")])
        return {path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts}

    before = listing()
    small_language.chmod(0o555)
    arguments = [results_file, references_file, "--meteor-data", small_language]
    processes = [start(arguments, small_language, MIRRORLAB_CACHE=str(tmp_path / "cache")) for _ in range(2)]
    first, second = (json.loads(process.communicate()[0]) for process in processes)
    small_language.chmod(0o755)
    assert first == second
    assert first["scores"]["meteor"]["value"] > 0
    assert listing() == before
    assert [path.suffix for path in (tmp_path / "cache/meteor").iterdir()] == [".npz"]


def test_meteor_is_version_1_5_and_says_so(toolkit, cli, save):
    ours, theirs = (
        save("a.json", {"1": "the cat was sat on the mat"}),
        save("b.json", {"1": ["the cat sat on the mat"]}),
    )
    score = json.loads(cli("score", "captions", ours, theirs, "--metrics", "meteor", "--json").out)["scores"]["meteor"]
    assert score["value"] == pytest.approx(0.51196, abs=5e-6)
    assert score["protocol"]["stages"] == ["exact", "stem", "synonym", "paraphrase"]
    notice = cli("score", "captions", ours, theirs, "--metrics", "meteor").err
    assert "METEOR 1.5" in notice
    assert "exact, stem, synonym, paraphrase" in notice


def test_a_caption_that_stops_mid_phrase_loses_and_is_counted(references):
    references[4] = ["a man with a dog"]
    cut, whole = (
        score_each(dict.fromkeys(references, text), references, ["cider_d", "dangling"])
        for text in ("a man with a", "a man with a dog")
    )
    assert cut["cider_d"][4] < whole["cider_d"][4]
    assert (cut["dangling"][4], whole["dangling"][4]) == (1, 0)
