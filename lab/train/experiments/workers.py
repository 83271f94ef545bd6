"""Tasks on one device in this process, or on several in a spawned process each."""

import _thread
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from mirrorlab.common.errors import log
from mirrorlab.common.scripts import load_plugin
from mirrorlab.train.experiments.plan import Plan
from mirrorlab.train.experiments.runner import TaskRunner
from mirrorlab.train.experiments.tasks import Name, Task
from mirrorlab.training.devices import keep_freed_memory

SECONDS_TO_SAVE = 60


class Schedule:
    """Which task may start. One that waits for a failed task fails with it."""

    def __init__(self, tasks: Sequence[Task], finished: set[Name]) -> None:
        self.waiting = [task for task in tasks if task.name not in finished]
        self.finished = set(finished)
        self.total = len(self.waiting)
        self.busy = set[Path]()
        self.failed: dict[Name, str] = {}

    def take(self) -> Task | None:
        for task in self.waiting:
            if task.after <= self.finished and task.member.path not in self.busy:
                self.waiting.remove(task)
                self.busy.add(task.member.path)
                log.info("Task %d of %d: %s.", self.total - len(self.waiting), self.total, task.label)
                return task
        return None

    def settle(self, task: Task, failure: str | None) -> None:
        self.busy.discard(task.member.path)
        if failure is None:
            self.finished.add(task.name)
        else:
            log.warning("The %s failed, and the experiment goes on without it. %s", task.label, failure)
            self._fail(task, f"The {task.label} failed. {failure}")

    def conclude(self, finished: Collection[Name], reasons: Mapping[Name, str]) -> None:
        """For tasks that were done elsewhere. Each that is not `finished` has failed, for its reason."""
        while self.waiting:
            task = self.waiting.pop(0)
            self.settle(task, None if task.name in finished else reasons[task.name])

    def _fail(self, task: Task, reason: str) -> None:
        self.failed[task.name] = reason
        while later := next((one for one in self.waiting if task.name in one.after), None):
            self.waiting.remove(later)
            self._fail(later, reason)


def in_this_process(runner: TaskRunner, schedule: Schedule) -> None:
    while task := schedule.take():
        schedule.settle(task, runner.attempt(task))


def _obey_parent(requests: Connection) -> None:
    """A request to stop comes by this pipe, since on Windows a signal from outside kills at once.

    The pipe closes when the parent dies. An orphan would hold its run's lock, so that ends the process.
    """
    with suppress(EOFError, OSError):
        while True:
            requests.recv()
            _thread.interrupt_main(signal.SIGTERM)
    os._exit(1)


def _leave_ctrl_c_to_parent() -> None:
    """It asks once. A second request would skip the saving."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, True)
    else:
        os.setpgrp()


def _serve(
    pipe: Connection, requests: Connection, plan: Plan, device: str, threads: int, plugins: Sequence[Path]
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _leave_ctrl_c_to_parent()
    threading.Thread(target=_obey_parent, args=(requests,), daemon=True).start()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        keep_freed_memory()
        torch.set_num_threads(threads)
        if (chosen := torch.device(device)).type == "cuda" and chosen.index is not None:
            torch.cuda.set_device(chosen)
        for path in plugins:
            load_plugin(path)
        runner = TaskRunner(plan, device, quiet=True)
        while True:
            pipe.send(runner.attempt(pipe.recv()))


class Worker:
    """Its process starts with its first task, and again after a task that killed it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.process: Any = None
        self.pipe: Any = None
        self.requests: Any = None
        self.task: Task | None = None

    def give(self, task: Task) -> None:
        if self.process is None or not self.process.is_alive():
            context = multiprocessing.get_context("spawn")
            self.pipe, theirs = context.Pipe()
            heard, self.requests = context.Pipe(duplex=False)
            self.process = context.Process(target=_serve, args=(theirs, heard, *self.arguments))
            self.process.start()
            theirs.close()
            heard.close()
        self.task = task
        with suppress(OSError):  # it has died, which `collect` will tell
            self.pipe.send(task)

    def collect(self) -> tuple[Task, str | None]:
        task = self.task
        self.task = None
        assert task is not None
        try:
            return task, self.pipe.recv()
        except (EOFError, OSError):
            self.process.join()
            return task, f"Its process ended with code {self.process.exitcode}, perhaps for lack of memory."

    def stop(self) -> None:
        """One that is training saves its step first."""
        if self.process is not None:
            self.pipe.close()
            if self.task:
                with suppress(OSError):  # it has died
                    self.requests.send("stop")

    def join(self) -> None:
        if self.process is not None:
            self.process.join(SECONDS_TO_SAVE)
            self.process.kill()
            self.requests.close()


def _busy(workers: Sequence[Worker], schedule: Schedule) -> Iterator[Worker]:
    """Hands out whatever can start."""
    for worker in workers:
        if worker.task is None and (task := schedule.take()):
            worker.give(task)
        if worker.task:
            yield worker


def in_processes(plan: Plan, schedule: Schedule, devices: Sequence[str], plugins: Sequence[Path]) -> None:
    threads = max(1, torch.get_num_threads() // len(devices))
    workers = [Worker(plan, device, threads, plugins) for device in devices]
    try:
        while busy := {worker.pipe: worker for worker in _busy(workers, schedule)}:
            for pipe in wait(list(busy)):
                schedule.settle(*busy[pipe].collect())
    finally:
        for worker in workers:
            worker.stop()
        for worker in workers:
            worker.join()
