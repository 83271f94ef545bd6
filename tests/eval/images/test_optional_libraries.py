"""Using YOLO leaves the process, the user's folders and the network alone."""

import json
import os
import subprocess
import sys

PROGRAM = """
import io, json, os, sys, warnings
from pathlib import Path

import cv2, numpy, torch
from PIL import Image, UnidentifiedImageError

from mirrorlab.eval.images import load_detector

def state():
    return {
        "environment": dict(os.environ),
        "functions": [Image.open, torch.save, torch.load, cv2.imread, cv2.imwrite, cv2.imshow],
        "threads": [cv2.getNumThreads(), torch.get_num_threads()],
        "printing": [str(numpy.linspace(0, 1, 50)), str(torch.linspace(0, 1, 50))],
        "warnings": list(warnings.filters),
        "classes that torch.load trusts": set(torch.serialization.get_safe_globals()),
        "random numbers": torch.get_rng_state().tolist(),
        "streams": [sys.stdout, sys.stderr],
    }

def refuse(event, arguments):
    reaches_out = event.startswith(("socket.connect", "socket.get", "socket.send"))
    installs = event in ("subprocess.Popen", "os.system") and "install" in str(arguments[:2])
    if installs or (reaches_out and event != "socket.gethostname"):
        attempts.append(event)
        raise OSError("refused by the test")

attempts = []
sys.addaudithook(refuse)
cv2.setNumThreads(3)
before = state()
found = load_detector("yolo", weights=sys.argv[1], device="cpu").detect(Image.new("RGB", (64, 64)))
try:
    Image.open(io.BytesIO(b"damaged"))
except UnidentifiedImageError:
    changed = [name for name, value in state().items() if value != before[name]]
    print(json.dumps({"found": sorted(found), "changed": changed, "attempts": attempts}))
"""


def test_yolo_changes_nothing_else(dog_detector, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("YOLO_", "OMP_"))}
    variables |= dict.fromkeys(("HOME", "USERPROFILE", "XDG_CONFIG_HOME"), str(home))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, dog_detector], env=variables, cwd=home, capture_output=True, encoding="utf-8"
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == {"found": ["dog"], "changed": [], "attempts": []}
    assert list(home.iterdir()) == []
