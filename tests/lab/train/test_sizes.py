"""The preset that a device gets, and the memory that a batch needs."""

import re
from pathlib import Path

import pytest
import torch

from mirrorlab.runs.folder import Run
from mirrorlab.train.memory import memory_of
from mirrorlab.train.request import Request

STORED = Path(__file__).parents[1] / "stored" / "format-1"
NOTHING = dict.fromkeys(("recipe", "preset", "minutes", "steps", "seed", "start_from", "encoders"))


@pytest.fixture
def resolved(monkeypatch):
    def call(gigabytes=8, earlier=None, **options):
        monkeypatch.setattr("mirrorlab.train.request.total_memory", lambda device: gigabytes * 1e9)
        given = NOTHING | {"data": Path(), "settings": {}, "device": torch.device("cuda")} | options
        return Request(**given).resolve(earlier)[1:]

    return call


def test_a_gpu_draws_larger_images_in_the_same_time(resolved):
    (on_gpu, large), (on_cpu, small) = resolved(), resolved(device=torch.device("cpu"))
    assert (on_gpu, large.size, on_cpu, small.size) == ("studio", 128, "laptop", 64)
    assert large.minutes == small.minutes < resolved(preset="studio")[1].minutes
    assert resolved(minutes=7)[1].minutes == 7


@pytest.mark.parametrize(
    ("options", "preset"),
    [
        ({"gigabytes": 2}, "laptop"),
        ({"preset": "laptop"}, "laptop"),
        ({"settings": {"size": 64}}, "laptop"),
        ({"recipe": "updown"}, "laptop"),
        ({"data": None}, "tiny"),
        ({"start_from": STORED}, "tiny"),
    ],
)
def test_a_size_that_is_decided_otherwise_stands(resolved, options, preset):
    assert resolved(**options)[0] == preset


def test_a_run_that_moves_to_a_gpu_keeps_its_size(resolved):
    run = Run.open(STORED)
    assert resolved(earlier=run) == (run.index.preset, run.settings)


def test_memory_is_the_most_that_is_held_at_once():
    before = torch.zeros(1000, dtype=torch.uint8)

    def work():
        for _ in range(3):
            (before + 1).view(10, 100).add_(1).repeat(2, 1)

    assert memory_of(work, before.device) == 3000


def test_a_dry_run_gives_memory_that_grows_with_the_batch(cli, micro, tmp_path):
    def megabytes(batch):
        options = "--set", "trunk.width=32", "--set", f"encoders.batch={batch}", "--set", "scenes=128"
        done = cli("train", "encoders", "--out", tmp_path, "--recipe", micro, "--device", "cpu", "--dry-run", *options)
        return int(re.search(rf"a batch of {batch} needs (\d+) MB", done.out)[1])

    assert megabytes(64) > 2 * megabytes(8)
