"""An experiment's tasks as jobs on a Slurm cluster, through submitit.

All jobs are submitted at once, each to start after those that it builds on, so they need no command to guide them.
What they have done is read from the runs' folders; the pickles that submitit leaves behind are never loaded here.
"""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mirrorlab.common.errors import InputError, log
from mirrorlab.common.files import key_of, write_json
from mirrorlab.common.scripts import load_plugin
from mirrorlab.common.text import read_stored_json
from mirrorlab.train.experiments.plan import Plan
from mirrorlab.train.experiments.runner import TaskRunner
from mirrorlab.train.experiments.tasks import Name, Task
from mirrorlab.training.devices import keep_freed_memory

FOLDER = "jobs"
POLL_SECONDS = 10.0
MINUTES = 60  # a job's time limit, unless one is given; few partitions allow less
WARNING_SECONDS = 60  # before its time limit, when a job puts itself back into the queue
OF_SITE = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")  # these variables name the cluster, and the user's defaults
MOST_REQUEUES = 200
OURS = frozenset({"job-name", "dependency", "array", "nodes", "ntasks", "ntasks-per-node", "output", "error", "chdir"})
"""Options of sbatch that the experiment sets itself."""

Options = Mapping[str, object]


def check_slurm(options: Options, devices: Sequence[str]) -> None:
    if find_spec("submitit") is None:
        raise InputError("Running on Slurm needs submitit: pip install 'mirrorlab[slurm]'.")
    if not (shutil.which("sbatch") and shutil.which("squeue")):
        raise InputError("Slurm's sbatch and squeue are not on this machine. Run this on the cluster's login node.")
    if len(devices) > 1:
        raise InputError("On Slurm each job takes one device. Give --device at most once.")
    for key, value in options.items():
        if not re.fullmatch(r"[a-z][a-z_-]*", key) or not str(value).isprintable():
            raise InputError(f"--sbatch takes a long option of sbatch, as in time=2:00:00; got {f'{key}={value}'!r}.")
        if key.replace("_", "-") in OURS:
            raise InputError(f"The experiment sets the option {key} of its jobs itself. Leave it out of --sbatch.")


def _job_name(plan: Plan) -> str:
    return f"mirrorlab-{key_of(str(plan.out.resolve()))[:10]}"


def _key(task: Task) -> str:
    return f"{task.member.path.name}.{task.what}"


def _failure_file(plan: Plan, task: Task) -> Path:
    return plan.out / FOLDER / f"{_key(task)}.failure.json"


@dataclass(frozen=True)
class Job:
    """What runs on a node."""

    plan: Plan
    task: Task
    device: str | None
    plugins: Sequence[Path]

    def __call__(self) -> None:
        keep_freed_memory()
        for path in self.plugins:
            load_plugin(path)
        if failure := TaskRunner(self.plan, self.device, quiet=True).attempt(self.task):
            write_json(_failure_file(self.plan, self.task), failure)
            raise SystemExit(failure)

    def checkpoint(self) -> Any:
        """submitit calls this at the time limit. The stage then continues from its own last checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _queued(plan: Plan) -> int | None:
    """The experiment's jobs that wait or run. None while Slurm does not answer."""
    command = ["squeue", "--noheader", "--all", "--format=%i", f"--name={_job_name(plan)}"]
    found = subprocess.run(command, capture_output=True, check=False)
    return None if found.returncode else len(found.stdout.split())


def _submit(
    plan: Plan, tasks: Sequence[Task], options: Options, device: str | None, plugins: Sequence[Path]
) -> dict[str, str]:
    """The jobs' ids, by task. If one is refused, none stays in the queue."""
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError
    from submitit.helpers import clean_env

    executor = SlurmExecutor(plan.out / FOLDER, max_num_timeout=MOST_REQUEUES)
    of_site = {name: value for name, value in os.environ.items() if name.startswith(OF_SITE)}
    ids: dict[Name, str] = {}
    try:
        for task in tasks:
            earlier = sorted(ids[name] for name in task.after if name in ids)
            after = {"dependency": ":".join(["afterok", *earlier]), "kill_on_invalid_dep": "yes"} if earlier else {}
            executor.update_parameters(
                job_name=_job_name(plan),
                comment=_key(task),
                time=MINUTES,
                wckey=None,
                signal_delay_s=WARNING_SECONDS,
                stderr_to_stdout=True,
                additional_parameters={"requeue": True, **after, **options},
            )
            _failure_file(plan, task).unlink(missing_ok=True)
            with clean_env():  # within an allocation, that one's variables would outrank the job's
                os.environ.update(of_site)
                ids[task.name] = executor.submit(Job(plan, task, device, plugins)).job_id
    except BaseException as error:
        subprocess.run(["scancel", f"--name={_job_name(plan)}"], check=False)
        if isinstance(error, FailedJobError):
            raise InputError(f"Slurm refused a job, so none is left in the queue. {str(error).strip()}") from None
        raise
    return {_key(task): ids[task.name] for task in tasks}


def _wait(plan: Plan) -> None:
    said = None
    try:
        while (left := _queued(plan)) != 0:
            if left not in (None, said):
                log.info("Jobs that wait or run: %d.", said := left)
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        log.warning("The jobs go on. The same command waits for them, and `scancel -n %s` ends them.", _job_name(plan))
        raise


def on_slurm(
    plan: Plan, tasks: Sequence[Task], options: Options, device: str | None, plugins: Sequence[Path]
) -> dict[Name, str]:
    """Submits the tasks, unless their jobs are in the queue already, and waits. Says why each may be unfinished."""
    record = plan.out / FOLDER / "submitted.json"
    runs = [one.settings.model_dump(mode="json") for one in (*plan.helpers, *plan.members)]
    wanted = key_of(runs, plan.definition.model_dump(mode="json", include={"metrics", "cycles"}))
    if (queued := _queued(plan)) is None:
        raise InputError("Slurm does not answer. `squeue` shows why.")
    if not queued:
        write_json(record, {"experiment": wanted, "jobs": _submit(plan, tasks, options, device, plugins)})
        log.info("Submitted %d jobs named %s. Their logs are in %s.", len(tasks), _job_name(plan), record.parent)
    submitted = read_stored_json(record) if record.is_file() else {}
    if submitted.get("experiment") != wanted:
        raise InputError(
            f"{queued} jobs of {plan.out} are in the queue, and its file has changed since they were submitted. "
            f"Wait for them, or end them with `scancel -n {_job_name(plan)}`."
        )
    _wait(plan)

    def reason(task: Task) -> str:
        if (file := _failure_file(plan, task)).is_file():
            return str(read_stored_json(file))
        job = submitted["jobs"].get(_key(task))
        return f"Slurm ended its job {job}, which was cancelled or lacked memory; its log is {FOLDER}/{job}_0_log.out."

    return {task.name: reason(task) for task in tasks}
