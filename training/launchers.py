"""Slurm's `srun` as a launcher. It imports no torch, so that the command line can call it first."""

import os
import subprocess

FIRST_PORT = 20_000
PORTS = 10_000


def follow_srun() -> None:
    """Gives the tasks of an `srun` step the variables that torchrun would set.

    Nothing changes where `WORLD_SIZE` is set, or in the interactive shell of `srun --pty`.
    """
    slurm = os.environ
    if "WORLD_SIZE" in slurm or "SLURM_PTY_PORT" in slurm or int(slurm.get("SLURM_STEP_NUM_TASKS", "1")) < 2:
        return
    if "MASTER_ADDR" not in slurm:
        command = ["scontrol", "show", "hostnames", slurm["SLURM_STEP_NODELIST"]]
        nodes = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
        os.environ["MASTER_ADDR"] = nodes[0]
    step = 16 * int(slurm["SLURM_JOB_ID"]) + int(slurm["SLURM_STEP_ID"])  # steps that share a node differ in port
    os.environ.setdefault("MASTER_PORT", str(FIRST_PORT + step % PORTS))
    os.environ.update(
        WORLD_SIZE=slurm["SLURM_STEP_NUM_TASKS"], RANK=slurm["SLURM_PROCID"], LOCAL_RANK=slurm["SLURM_LOCALID"]
    )


def has_own_gpus() -> bool:
    """Whether Slurm shows each task only its own GPUs, as with `--gpus-per-task`."""
    return "SLURM_GPUS_PER_TASK" in os.environ or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
