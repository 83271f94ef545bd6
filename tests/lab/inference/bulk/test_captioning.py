"""`mirrorlab caption DIR --out FILE`."""

import csv
import json
import shutil
import subprocess
import sys

import pytest
from filelock import FileLock
from PIL import Image

import mirrorlab
from mirrorlab.inference.bulk.results import Results


@pytest.fixture
def folder(data, tmp_path, monkeypatch):
    """Five readable images with awkward names and modes, and a truncated one; as seen from their parent folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "=in" / "deeper").mkdir(parents=True)
    names = {"a,b.jpg": "CMYK", "deeper/猫.png": "RGBA", "grey.png": "L", "it's &.png": "P", "z.jpg": "RGB"}
    for (name, mode), source in zip(names.items(), sorted(data.glob("*.png")), strict=False):
        with Image.open(source) as image:
            image.convert(mode).save(tmp_path / "=in" / name)
    (tmp_path / "=in" / "cut.jpg").write_bytes((tmp_path / "=in" / "z.jpg").read_bytes()[:400])
    return "=in"


def rows_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".csv":
        return list(csv.DictReader(text.splitlines()))
    return json.loads(text) if path.suffix == ".json" else list(map(json.loads, text.splitlines()))


@pytest.mark.parametrize("ending", [".csv", ".jsonl", ".json"])
def test_a_stopped_job_continues_and_ends_as_an_unbroken_one(ending, run, folder, cli, tmp_path, monkeypatch):
    whole, stopped, added, add = tmp_path / f"whole{ending}", tmp_path / f"stopped{ending}", [], Results.add
    assert cli("caption", folder, "--model", run, "--out", whole).code == 0
    rows = rows_of(whole)
    assert [row["caption"] for row in rows] == mirrorlab.load(run).caption(row["file"] for row in rows)
    assert len(rows) == 5
    assert all(0 < float(row["confidence"]) <= 1 for row in rows)
    assert ending != ".csv" or all(row["file"].startswith("./=") for row in rows)
    assert "cut.jpg" in (tmp_path / f"whole{ending}.unreadable.txt").read_text(encoding="utf-8")

    def stop_at_the_third(results, file, *rest):
        added.append(file)
        if len(added) == 3:
            assert results.format.growing.read_text(encoding="utf-8").count("\n") == 2 + (ending == ".csv")
            with results.format.growing.open("ab") as stream:
                stream.write(b'{"file": "cut sho' if ending != ".csv" else b'"cut sho')
            raise KeyboardInterrupt
        add(results, file, *rest)

    monkeypatch.setattr(Results, "add", stop_at_the_third)
    assert cli("caption", folder, "--model", run, "--out", stopped).code == 130
    for _ in range(2):
        assert cli("caption", tmp_path / folder if _ else folder, "--model", run, "--out", stopped).code == 0
        assert (rows_of(stopped), len(added)) == (rows, 6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "name,age\nx,1\n"),
        ("a.csv", "notes"),
        ("a.jsonl", '{"a": 1}\n'),
        ("a.jsonl", '{"a": 1}'),
        ("a.json", '{"a": 1}'),
        ("a.json", "{}"),
    ],
)
def test_someone_elses_file_is_left_alone(name, content, run, folder, cli, tmp_path):
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert "left alone" in cli("caption", folder, "--model", run, "--out", name).err
    assert (tmp_path / name).read_text(encoding="utf-8") == content


def test_two_sources_and_two_writers_never_share_a_file(run, folder, cli, tmp_path):
    command = "caption", folder, "--model", run, "--out", "a.csv"
    cli(*command)
    assert "other options" in cli(*command, "--beam", 1).err
    with FileLock(tmp_path / ".a.csv.lock"):
        assert "Another command" in cli(*command).err


def test_the_hash_of_model_and_options_stays_so_that_stored_files_continue(run, folder, cli, tmp_path):
    cli("caption", folder, "--model", run, "--out", "a.json", "--include", "red", "--beam", 2)
    assert (tmp_path / ".a.json.source").read_text(encoding="utf-8") == "527a2833a1180557"


def test_help_and_a_mistaken_request_import_no_torch(tmp_path):
    code = "import sys; from mirrorlab.cli import main\ntry: main()\nfinally: print('torch' in sys.modules)"
    for argument, status in (("--help", 0), (tmp_path / "absent", 2)):
        done = subprocess.run([sys.executable, "-c", code, "caption", argument], capture_output=True)
        assert (done.returncode, done.stdout.split()[-1]) == (status, b"False")


def test_every_format_can_be_scored(run, data, cli, tmp_path):
    values = set()
    for name in ("a.csv", "a.jsonl", "a.json"):
        cli("caption", data, "--model", run, "--out", tmp_path / name)
        done = cli("score", "captions", tmp_path / name, data, "--metrics", "cider_d", "--json")
        values.add(json.loads(done.out)["scores"]["cider_d"]["value"])
    assert len(values) == 1
    assert rows_of(tmp_path / "a.json")[0]["image_id"] == 1


def test_a_submission_has_the_lists_ids_and_nothing_else(run, data, cli, tmp_path):
    images = [{"id": number, "file_name": f"0{name}f.jpg"} for number, name in enumerate("abc")]
    (tmp_path / "info.json").write_text(json.dumps({"images": images}), encoding="utf-8")
    for name in ("0bf", "0af", "stray"):
        shutil.copy(data / "000000000001.png", tmp_path / f"{name}.png")
    command = "caption", tmp_path, "--model", run, "--ids", tmp_path / "info.json", "--out", tmp_path / "up.json"
    assert "1 of the 3 listed images are not here" in cli(*command).err
    shutil.copy(data / "000000000001.png", tmp_path / "0cf.png")
    cli(*command)
    said = mirrorlab.load(run).caption(data / "000000000001.png")
    assert rows_of(tmp_path / "up.json") == [{"image_id": number, "caption": said} for number in range(3)]


def test_samples_follow_their_seed(run, data, cli):
    first, again, other = (cli("caption", data, "--model", run, "--sample", 1, "--seed", n).out for n in (0, 0, 1))
    assert first == again != other


def test_the_attention_page_shows_names_as_text(run, folder, cli, tmp_path):
    cli("caption", folder, "--model", run, "--attention", "maps.html")
    assert "it&#39;s &amp;.png" in (tmp_path / "maps.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--out a.txt", ".csv"),
        ("--sample 0", "above 0"),
        ("--length-penalty nan", "between"),
        ("--sample 1 --include a", "cannot be sampled"),
        ("--hierarchy a.json", "need --objects"),
        ("--objects absent.json", "does not exist"),
        ("--features a.tsv", "its own features"),
    ],
)
def test_a_mistake_gets_one_message(options, said, run, folder, cli):
    done = cli("caption", folder, "--model", run, *options.split())
    assert (done.code, done.err.count("\n"), said in done.err) == (2, 1, True), done.err
