"""`mirrorlab score captions` against pycocoevalcap: whole processes, warm caches, wall time and peak memory.

python benchmarks/caption_scores.py captions_val2017.json

Each image's first caption is the candidate, and its others are the references. Memory is the largest sum of
resident sizes over a process and its children, sampled 20 times a second. Needs Java, pycocoevalcap and psutil.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

ROUNDS = 3
TOOLKIT = """
import json, sys
from collections import defaultdict
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def tokenised(entries):
    groups = defaultdict(list)
    for entry in entries:
        groups[entry["image_id"]].append(entry)
    return PTBTokenizer().tokenize(groups)

ours = tokenised(json.load(open(sys.argv[1])))
theirs = tokenised(json.load(open(sys.argv[2]))["annotations"])
meteor = Meteor()  # started first, as the toolkit does, so that it loads while BLEU runs
values = {f"bleu_{n}": value for n, value in enumerate(Bleu(4).compute_score(theirs, ours, verbose=0)[0], 1)}
for name, metric in (("meteor", meteor), ("rouge_l", Rouge()), ("cider_d", Cider())):
    values[name] = metric.compute_score(theirs, ours)[0]
print(json.dumps({"scores": {name: {"value": value} for name, value in values.items()}}))
"""


def write_inputs(annotations: Path, folder: Path) -> list[str]:
    coco = json.loads(annotations.read_bytes())
    first = {note["image_id"]: note for note in reversed(coco["annotations"])}
    coco["annotations"] = [note for note in coco["annotations"] if note is not first[note["image_id"]]]
    results = [{"image_id": name, "caption": note["caption"]} for name, note in first.items()]
    (folder / "results.json").write_text(json.dumps(results), encoding="ascii")
    (folder / "references.json").write_text(json.dumps(coco), encoding="ascii")
    print(f"{len(results):,} images, {len(coco['annotations']):,} references")
    return [str(folder / "results.json"), str(folder / "references.json")]


def measure(command: list[str]) -> tuple[float, float, dict[str, float]]:
    """Seconds, peak megabytes and the scores."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        peak = 0
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit(f"A scorer stopped with status {process.returncode}.")
        output.seek(0)
        return seconds, peak / 1e6, {name: score["value"] for name, score in json.load(output)["scores"].items()}


def main(annotations: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        inputs = write_inputs(annotations, Path(folder))
        commands = {
            "mirrorlab": [sys.executable, "-m", "mirrorlab", "score", "captions", *inputs, "--json"],
            "pycocoevalcap": [sys.executable, "-c", TOOLKIT, *inputs],
        }
        measure(commands["mirrorlab"])  # fills the cache
        rounds = [[measure(command) for command in commands.values()] for _ in range(ROUNDS)]
    seconds, memory = ([median(run[side][part] for run in rounds) for side in (0, 1)] for part in (0, 1))
    for name, wall, peak in zip(commands, seconds, memory, strict=True):
        print(f"{name:<14}{wall:6.2f} s {peak:6.0f} MB")
    print(f"{seconds[1] / seconds[0]:.1f} times faster, in {memory[0] / memory[1]:.0%} of the memory")
    ours, theirs = (scores for _, _, scores in rounds[0])
    for name, value in theirs.items():
        print(f"{name:<14}{value:.6f}  differs by {abs(ours[name] - value):.1e}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
