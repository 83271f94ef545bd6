"""A step of Slurm's srun is a launch."""

import os
from types import SimpleNamespace

import pytest

from mirrorlab.training import launchers

STEP = {"STEP_NUM_TASKS": "8", "PROCID": "5", "LOCALID": "1", "JOB_ID": "7", "STEP_ID": "0", "STEP_NODELIST": "n[3-4]"}


@pytest.fixture
def after_srun(monkeypatch):
    def call(**changes):
        before = {f"SLURM_{name}": value for name, value in STEP.items()} | changes
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(before))
            patch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(stdout="n3\nn4\n"))
            launchers.follow_srun()
            return dict(os.environ.items() - before.items())

    return call


def test_tasks_meet_at_the_first_node_on_a_port_of_their_step(after_srun):
    added = after_srun()
    assert added.pop("MASTER_PORT") == after_srun(SLURM_PROCID="0")["MASTER_PORT"]
    assert added == {"WORLD_SIZE": "8", "RANK": "5", "LOCAL_RANK": "1", "MASTER_ADDR": "n3"}
    assert (
        len({after_srun(**other)["MASTER_PORT"] for other in ({}, {"SLURM_STEP_ID": "1"}, {"SLURM_JOB_ID": "8"})}) == 3
    )
    assert after_srun(MASTER_ADDR="a", MASTER_PORT="1").keys() == {"WORLD_SIZE", "RANK", "LOCAL_RANK"}


@pytest.mark.parametrize("given", [{"WORLD_SIZE": "1"}, {"SLURM_PTY_PORT": "9"}, {"SLURM_STEP_NUM_TASKS": "1"}])
def test_another_launcher_a_shell_and_a_single_task_are_left_alone(given, after_srun):
    assert after_srun(**given) == {}
