"""Rating studies: blindness, the stored answers, their scores and the reports. Scripts give every answer here."""

import base64
import io
import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from scipy.stats import binomtest

from mirrorlab.common.errors import InputError
from mirrorlab.corpus.scenes.generate import scenes
from mirrorlab.evaluation.ratings.answers import append_answer, read_answers
from mirrorlab.evaluation.ratings.intervals import clustered_share
from mirrorlab.evaluation.ratings.scores import rating_scores_of
from mirrorlab.runs.folder import Run, sole_writer

STORED = Path(__file__).parents[2] / "stored"
FIXTURE = STORED / "ratings-format-1.jsonl"
REAL = {example.image.open().tobytes() for example in scenes(16, 48).splits["test"]}


def decoded(address):
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))


def spot_the_real(question):
    real = [decoded(picture).tobytes() in REAL for picture in question["pictures"]]
    return ("right", "left")[real[0]] if len(real) == 2 else ("generated", "real")[real[0]]


def rate(app, kind, rater, choose=spot_the_real, most=100):
    """Answer up to `most` questions, and return the replies that held them."""
    client, address, asked = app.test_client(), f"/api/rate/{kind}", []
    reply = client.post(address, data={"rater": rater})
    while "token" in reply.json and len(asked) < most:
        asked.append(reply)
        reply = client.post(address, data={"rater": rater, "token": reply.json["token"], "choice": choose(reply.json)})
    assert reply.status_code == 200, reply.json
    return asked


def scores_of(run):
    return json.loads((run / "report.json").read_text(encoding="utf-8"))["scores"]


def test_real_and_generated_differ_in_nothing_but_their_pixels(app_of, copied):
    app = app_of(copied)
    orders = []
    for rater in "abcdef":
        replies = rate(app, "hype", rater)
        orders.append(tuple(spot_the_real(reply.json) for reply in replies))
        assert Counter(orders[-1]) == {"real": 2, "generated": 2}
        assert len({(len(reply.data), tuple(reply.headers), reply.json["text"]) for reply in replies[1:]}) == 1
        files = [base64.b64decode(reply.json["pictures"][0].partition(",")[2]) for reply in replies]
        assert len({file[: -16 * 16 * 3] for file in files}) == 1
        assert replies[1].json.keys() == {"done", "total", "token", "text", "pictures"}
    assert len(set(orders)) > 2


def test_answers_are_scored_against_what_was_really_shown_and_nothing_else_changes(app_of, copied, weights):
    app, before, stored = app_of(copied), scores_of(copied), weights(copied)
    assert Counter(spot_the_real(reply.json) for reply in rate(app, "match", "a")) == {"left": 2, "right": 2}
    rate(app, "hype", "a")
    rate(app, "hype", "b", lambda question: "real")
    scores = scores_of(copied)
    assert {name: score["value"] for name, score in scores.items() if name not in before} == {
        "human_match_vs_real": 0,
        "human_hype_infinity": 25,
        "human_hype_generated_error": 50,
        "human_hype_real_error": 0,
    }
    assert (scores["human_hype_infinity"]["answers"], scores["human_hype_infinity"]["raters"]) == (8, 2)
    assert scores["human_match_vs_real"]["interval"][1] > 40
    assert {name: scores[name] for name in before} == before
    assert weights(copied) == stored
    assert (copied / "report.html").read_text(encoding="utf-8").count('id="ratings"') == 1


def test_two_runs_of_unequal_size_meet_at_the_smaller(app_of, copied, train, tmp_path):
    larger = train(tmp_path / "larger", steps=1, settings={"size": 32})
    replies = rate(app_of(larger, copied), "match", "a", lambda question: "left")
    assert {decoded(picture).size for reply in replies for picture in reply.json["pictures"]} == {(16, 16)}
    ratings = rating_scores_of(read_answers(larger / "ratings.jsonl"))
    assert {name: rating.score.value for name, rating in ratings.items()} == {"human_match_vs_run_moved here": 50}


def test_a_rater_goes_on_after_a_crash_that_tore_the_last_line(app_of, copied, caplog):
    first = rate(app_of(copied), "match", "Script", most=3)
    path = copied / "ratings.jsonl"
    path.write_bytes(torn := path.read_bytes()[:-40])
    rest = rate(app_of(copied), "match", " script ")
    assert [reply.json["done"] for reply in rest] == [2, 3]
    assert rest[0].json == first[2].json | {"known": True}
    assert path.read_bytes().startswith(torn)
    assert len(read_answers(path)) == 4
    assert "Line 3 of" in caplog.text


def test_raters_at_once_lose_nothing(app_of, copied):
    app = app_of(copied)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda rater: rate(app, "hype", rater), "abc"))
    assert Counter(answer.rater for answer in read_answers(copied / "ratings.jsonl")) == dict.fromkeys("abc", 4)
    assert scores_of(copied)["human_hype_infinity"]["answers"] == 12


def test_each_answer_is_whole_on_the_disk_before_it_is_acknowledged(tmp_path, monkeypatch):
    path, synced = tmp_path / "new" / "ratings.jsonl", []
    monkeypatch.setattr("os.fsync", lambda _: synced.append(read_answers(path)))
    append_answer(path, answer := read_answers(FIXTURE)[0])
    assert synced == [[answer]]


def test_repeated_stale_and_senseless_answers_are_not_kept(app_of, copied):
    client = app_of(copied).test_client()

    def send(**fields):
        return client.post("/api/rate/match", data={"rater": "a", **fields}).json

    token = send()["token"]
    assert "Give a name" in send(rater=" ")["error"]
    assert "left or right" in send(token=token, choice="real")["error"]
    assert "study has changed" in send(token=token, choice="left", rater="b")["error"]
    assert [send(token=token, choice=choice)["done"] for choice in ("left", "right")] == [1, 1]
    assert json.loads((copied / "ratings.jsonl").read_bytes())["choice"] == "left"


def test_a_full_disk_is_told_to_the_rater_and_in_the_terminal(app_of, copied, monkeypatch, caplog):
    def full(*_):
        raise OSError(28, "No space left on device")

    client = app_of(copied).test_client()
    token = client.post("/api/rate/hype", data={"rater": "a"}).json["token"]
    monkeypatch.setattr("mirrorlab.playground.studies.append_answer", full)
    reply = client.post("/api/rate/hype", data={"rater": "a", "token": token, "choice": "real"})
    assert "not saved: No space left" in reply.json["error"]
    assert "--ratings" in caplog.text


def test_a_run_without_its_data_says_how_to_name_it(app_of, copied, folder):
    run, data = Run.open(copied), folder(count=40)
    run.index.data.path = "moved away"
    run.save()
    assert "--data" in app_of(copied).test_client().post("/api/rate/hype", data={"rater": "a"}).json["error"]
    assert rate(app_of(copied, data=data), "hype", "a")


def test_answers_given_while_the_run_is_held_reach_the_report_command(app_of, copied, cli, tmp_path):
    with sole_writer(copied):
        rate(app_of(copied), "match", "a")
    assert "human_match_vs_real" not in scores_of(copied)
    done = cli("report", copied, "--out", tmp_path / "tables")
    assert ": 4 answers by 1 rater." in done.out
    assert "CIDEr-D" in done.out


def test_a_new_report_keeps_the_ratings_until_the_generator_changes(app_of, copied, train, cli, tmp_path, caplog):
    rate(app_of(copied), "match", "a")
    (copied / "report.json").unlink()
    train(copied, steps=20, settings={"report.write": True})
    assert scores_of(copied)["human_match_vs_real"]["answers"] == 4
    train(copied, steps=60, settings={"report.write": True})
    assert "human_match_vs_real" not in scores_of(copied)
    assert "Left out: 4 answers" in caplog.text
    assert "4 answers by 1 rater" in cli("report", copied / "ratings.jsonl", "--out", tmp_path / "tables").out


def test_format_1_reads_as_it_did_and_is_written_alike(tmp_path):
    """Never write the stored file anew."""
    answers = read_answers(FIXTURE)
    found = {name: (one.score.value, one.answers, one.raters) for name, one in rating_scores_of(answers).items()}
    assert found == {
        "human_match_vs_real": (25, 4, 2),
        "human_match_vs_run_second": (100, 2, 1),
        "human_hype_infinity": (pytest.approx(100 * (1 / 2 + 1 / 3) / 2), 5, 2),
        "human_hype_generated_error": (50, 2, 2),
        "human_hype_real_error": (pytest.approx(100 / 3), 3, 2),
    }
    for answer in answers * 2:
        append_answer(tmp_path / "again.jsonl", answer)
    assert (tmp_path / "again.jsonl").read_bytes().splitlines() == FIXTURE.read_bytes().splitlines() * 2
    assert read_answers(tmp_path / "again.jsonl") == answers


def test_stored_answers_belong_to_the_stored_run(cli, tmp_path):
    run = shutil.copytree(STORED / "format-1", tmp_path / "renamed")
    shutil.copy(FIXTURE, run / "ratings.jsonl")
    assert "HYPE∞" in cli("report", run, "--out", tmp_path).out
    (run / "report.json").write_text('{"scores": {"fid": {"value": 1}}}', encoding="utf-8")
    done = cli("report", run, "--out", tmp_path)
    assert "renamed: 4 answers by 2 raters." in done.out
    assert "Warning" not in done.err


def test_saved_scores_may_have_a_name_like_that_of_ratings(cli, tmp_path):
    (saved := tmp_path / "theirs.jsonl").write_text('{"scores": {"fid": {"value": 7}}}', encoding="utf-8")
    out = cli("report", saved, FIXTURE, "--out", tmp_path).out
    assert "| theirs | 7.00 |" in out
    assert "| format-1 (" in out


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "ratings format 2"),
        ({"format": None}, "not an answer"),
        ({"choice": "up"}, "left or right"),
        ({"shown": ["run", "run"]}, "does not show"),
        ({"rater": 1}, "damaged: rater"),
    ],
)
def test_lines_that_are_no_answers_are_named(tmp_path, change, cause):
    path = tmp_path / "ratings.jsonl"
    path.write_text(json.dumps(json.loads(FIXTURE.read_bytes().splitlines()[0]) | change), encoding="utf-8")
    with pytest.raises(InputError, match=f"Line 1 of .*{cause}"):
        read_answers(path)


def test_one_raters_interval_is_wilsons():
    share, interval = clustered_share([True] * 20, [1.0] * 20, "a" * 20, range(20))
    assert (share, *interval) == pytest.approx((1, *binomtest(20, 20).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("people", "raters_differ", "questions_differ"), [(4, 1, 0), (10, 1, 1), (30, 0, 1.5)])
def test_intervals_cover_the_truth_when_raters_and_questions_differ(people, raters_differ, questions_differ):
    rng, covered = np.random.default_rng(0), []
    raters, questions = np.divmod(np.arange(people * 30), 30)
    for _ in range(200):
        lean = rng.normal(0, raters_differ, people)[raters] + rng.normal(0, questions_differ, 30)[questions]
        hits = rng.random(len(lean)) < expit(lean)
        _, (low, high) = clustered_share(hits, [1.0] * len(hits), raters.tolist(), questions.tolist())
        covered.append(low <= 0.5 <= high)
    assert 0.91 <= np.mean(covered) < 1
