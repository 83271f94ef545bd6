"""Train one run unbroken, and another that is killed again and again. Prints where each kill fell.

Children are forked before torch has done any work, so that none pays for the imports.
"""

import json
import os
import random
import signal
import sys
import traceback
from pathlib import Path

import torch._dynamo  # noqa: F401  (the optimiser would import it in every child)

from mirrorlab.train.run import run
from mirrorlab.training import loop
from mirrorlab.training.trainer import Trainer

RECIPE, FOLDER, KILLS, STEPS = sys.argv[1], Path(sys.argv[2]), 20, 12
loop.SAVE_SECONDS, loop.SAVE_COST = 0, float("inf")


def attempt(out, stage, moments):
    """Die at the given moment of `stage`. A moment is a step, or either side of a file's being put in place."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    step, replace, now = Trainer.advance, Path.replace, {"stage": None, "left": moments}

    def tick(what):
        now["left"] -= now["stage"] == stage
        if now["left"] == 0:
            print(json.dumps([stage, what]), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    def stepping(self, number):
        now["stage"] = self.key[1]
        losses = step(self, number)
        tick("step")
        return losses

    def replacing(self, target):
        tick("before write")
        replace(self, target)
        tick("after write")

    Trainer.advance, Path.replace = stepping, replacing
    try:
        run(None, out, recipe=RECIPE, steps=STEPS, device="cpu", quiet=True)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


assert attempt(FOLDER / "unbroken", "none", 1) == 0
rng = random.Random(0)
for number in range(KILLS):
    code = attempt(FOLDER / "killed", ("encoders", "caption", "t2i")[3 * number // KILLS], rng.randint(1, 13))
    assert code == -signal.SIGKILL, code
assert attempt(FOLDER / "killed", "none", 1) == 0
