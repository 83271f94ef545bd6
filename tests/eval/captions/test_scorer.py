"""What scoring needs of the machine: no Java, torch or network; and what is missing is said first."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from mirrorlab.eval.captions import score_captions
from mirrorlab.eval.captions.resources import toolkit_folder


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
    from mirrorlab.eval.captions.metrics import rouge

    said, original = [], rouge.rouge_l
    monkeypatch.setattr(rouge, "rouge_l", lambda *arguments: said.append(caplog.text) or original(*arguments))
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
