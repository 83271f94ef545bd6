"""Experiments on a cluster. The quick tests stand in for Slurm; the last one needs a real one."""

import json
import os
import pickle
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import submitit
from submitit.core.utils import FailedJobError

import mirrorlab
from mirrorlab.train.experiments import slurm

MICRO = Path(__file__).parents[2] / "micro.toml"
TEXT = f"""recipe = {json.dumps(str(MICRO))}
steps = 2
seeds = [0, 1]
seeds_vary = "gan"
metrics = ["perplexity", "r_precision_damsm"]
cycles.measures = []
settings.scenes = 300
variants.plain = {{}}
"""


class Cluster:
    """Each time that it is asked for its queue, it runs one job."""

    def __init__(self):
        self.jobs, self.queue, self.failed, self.commands = {}, [], set(), []
        self.most = 100

    def submit(self, executor, job):
        if len(self.jobs) == self.most:
            raise FailedJobError("sbatch: error: QOSMaxSubmitJobPerUserLimit")
        number = str(len(self.jobs) + 1)
        self.jobs[number] = pickle.dumps(job), dict(executor.parameters["additional_parameters"])
        self.queue.append(number)
        return SimpleNamespace(job_id=number)

    def after(self, number):
        return set(self.jobs[number][1].get("dependency", "").split(":")[1:])

    def run_one(self):
        number = next(one for one in reversed(self.queue) if self.after(one).isdisjoint(self.queue))
        self.queue.remove(number)
        try:
            if self.after(number) & self.failed:
                raise SystemExit
            pickle.loads(self.jobs[number][0])()
        except SystemExit:
            self.failed.add(number)

    def command(self, arguments, **_):
        self.commands.append(arguments[0])
        if arguments[0] == "scancel":
            self.queue.clear()
        return subprocess.CompletedProcess(arguments, 0, " ".join(self.queue).encode())


@pytest.fixture
def cluster(monkeypatch):
    made = Cluster()
    monkeypatch.setattr(slurm, "shutil", SimpleNamespace(which=str))
    monkeypatch.setattr(slurm, "subprocess", SimpleNamespace(run=made.command))
    monkeypatch.setattr(slurm, "time", SimpleNamespace(sleep=lambda seconds: made.run_one()))
    monkeypatch.setattr(slurm, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda cls: 2))
    monkeypatch.setattr(submitit.SlurmExecutor, "submit", lambda executor, job: made.submit(executor, job))
    return made


def run(folder, text=TEXT, out="out", **options):
    (file := folder / "question.toml").write_text(text, encoding="utf-8")
    return mirrorlab.experiment(file, folder / out, devices="cpu", quiet=True, **options)


def test_jobs_give_the_local_report_in_any_order_and_outlive_their_command(cluster, monkeypatch, tmp_path):
    def interrupt(seconds):
        cluster.run_one()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(slurm.time, "sleep", interrupt)
        run(tmp_path, slurm={"time": 30})
    with pytest.raises(mirrorlab.InputError, match="its file has changed since they were submitted"):
        run(tmp_path, TEXT.replace("[0, 1]", "[0, 1, 2]"), slurm={})
    assert run(tmp_path, slurm={"time": 30}) == run(tmp_path, out="local")
    assert len(cluster.jobs) == 2 + 2 * 2  # encoders and captioner once; a GAN and its scoring for each seed
    assert all(options["time"] == 30 and options["requeue"] for _, options in cluster.jobs.values())
    assert "scancel" not in cluster.commands


def test_a_failed_job_takes_only_its_own_run_with_it(cluster, tmp_path):
    report = run(
        tmp_path, TEXT.replace("[0, 1]", "[0]") + "variants.broken.settings.caption.optimiser.rate = 1e30", slurm={}
    )
    (failure,) = report["failures"]
    assert failure["reason"].startswith("The caption of 'broken', seed 0 failed.")
    assert "Slurm ended" not in failure["reason"]
    assert report["variants"][0]["scores"]


def test_sbatch_sees_the_sites_variables_and_not_those_of_an_allocation(cluster, monkeypatch, tmp_path):
    names, seen = ("SLURM_CONF", "SBATCH_ACCOUNT", "SLURM_MEM_PER_NODE"), set()
    for name in names:
        monkeypatch.setenv(name, "given")

    def submit(executor, job):
        seen.update(os.environ.keys() & names)
        raise FailedJobError("refused")

    monkeypatch.setattr(cluster, "submit", submit)
    with pytest.raises(mirrorlab.InputError, match="refused"):
        run(tmp_path, slurm={})
    assert seen == {"SLURM_CONF", "SBATCH_ACCOUNT"}


def test_a_job_that_vanishes_is_a_failure_that_names_its_log(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(slurm.time, "sleep", lambda seconds: cluster.queue.clear())
    assert "jobs/1_0_log.out" in run(tmp_path, slurm={})["failures"][0]["reason"]


def test_a_refused_job_leaves_none_in_the_queue(cluster, tmp_path):
    cluster.most = 3
    with pytest.raises(mirrorlab.InputError, match="QOSMaxSubmitJobPerUserLimit"):
        run(tmp_path, slurm={})
    assert not cluster.queue


@pytest.mark.parametrize(
    ("option", "cause"),
    [("array=1-4", "sets the option array"), ("comment=a\necho b", "long option"), ("-t=5", "long option")],
)
def test_an_option_that_would_break_the_jobs_is_refused(option, cause, cluster, cli, tmp_path):
    done = cli("experiment", tmp_path / "unread.toml", f"--sbatch={option}")
    assert (done.code, cause in done.err) == (2, True)


def test_a_machine_without_slurm_says_so(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "login node" in cli("experiment", tmp_path / "unread.toml", "--slurm").err


@pytest.mark.release
@pytest.mark.skipif(shutil.which("sbatch") is None, reason="needs Slurm")
@pytest.mark.parametrize("end", [["scontrol", "requeue"], ["scancel", "--signal=USR2"]], ids=["killed", "time limit"])
def test_on_a_real_cluster_a_job_is_requeued_and_the_scores_are_the_local_ones(end, tmp_path):
    text = TEXT.replace("steps = 2", "steps = { encoders = 8, caption = 8, t2i = 1000 }").replace("[0, 1]", "[0]")
    folder = tmp_path / "out" / "runs" / "plain-seed-0"
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run, tmp_path, text, slurm={"time": 20})
        while not (waiting.done() or any(folder.glob("checkpoints/t2i/*.safetensors"))):
            time.sleep(0.2)
        jobs = json.loads((tmp_path / "out" / "jobs" / "submitted.json").read_bytes())["jobs"]
        subprocess.run([*end, jobs["plain-seed-0.t2i"]], check=True)
    assert json.loads((folder / "run.json").read_bytes())["resumed_at"][0]["stage"] == "t2i"
    assert waiting.result() == run(tmp_path, text, "local")
