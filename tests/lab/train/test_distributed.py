"""Two CPU processes against one."""

import json
import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

DRIVER = Path(__file__).with_name("process_driver.py")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the launchers are tested on Linux")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(*command):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-m", *map(str, command)], env=environment, capture_output=True, timeout=600)
    assert done.returncode == 0, done.stderr.decode()
    return done


@pytest.fixture(scope="module")
def outcomes(trained, latent, tmp_path_factory):
    one, two = tmp_path_factory.mktemp("one"), tmp_path_factory.mktemp("two")
    runpy.run_path(str(DRIVER))["measure"](trained, latent, one)
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    launch("torch.distributed.run", "--nproc-per-node=2", *meeting, DRIVER, trained, latent, two)
    return one, two


def test_every_stage_gets_the_gradients_of_the_joined_batch(outcomes):
    one, two = (torch.load(folder / "gradients.pt", weights_only=True) for folder in outcomes)
    assert (
        one.keys()
        == two.keys()
        >= {"encoders encoders x1", "dfgan discriminator x1", "t2i generator x2", "latent prior x2"}
    )
    errors = {name: ((two[name] - one[name]).norm() / one[name].norm()).item() for name in one}
    assert {name: error for name, error in errors.items() if not error < 1e-5} == {}


def test_a_stop_asked_of_one_process_stops_both_and_they_resume_together(outcomes, weights, index):
    assert index(outcomes[1] / "stopped")["resumed_at"] == [{"stage": "t2i", "step": 2}]
    assert weights(outcomes[1] / "stopped") == weights(outcomes[1] / "unbroken")


def test_scores_are_those_of_one_process(outcomes):
    one, two = (json.loads((folder / "scores.json").read_text(encoding="utf-8")) for folder in outcomes)
    assert {"fd_small_judge", "cider_d", "cycle_cider_d"} <= one.keys()
    assert two == pytest.approx(one, rel=1e-4, abs=1e-6)


@pytest.mark.release
def test_the_command_runs_under_accelerate_and_speaks_once(micro, tmp_path):
    launcher = ["accelerate.commands.launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={free_port()}"]
    job = ["run", "--out", tmp_path / "run", "--recipe", micro, "--minutes=0.1", "--set=report.write=true"]
    done = launch(*launcher, "-m", "mirrorlab", *job)
    assert done.stdout.decode().count(str(tmp_path / "run")) == done.stderr.decode().count("t2i: ") == 1
    assert (tmp_path / "run" / "report.html").is_file()
