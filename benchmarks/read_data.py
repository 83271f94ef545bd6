"""Time and memory of opening a generated COCO annotation file, at a tenth of COCO's size and at full size.

Run: python benchmarks/read_data.py
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from mirrorlab.corpus.loading.read import read_corpus

CAPTIONS = 600_000
REPEATS = 3  # the fastest counts


def generate(folder: Path, captions: int) -> None:
    """The image files are empty: opening a data set finds them, but decodes none."""
    rng = random.Random(0)
    words = [f"word{number}" for number in range(9000)]
    (folder / "train2017").mkdir()
    images = [{"id": n, "file_name": f"{n:012}.jpg", "width": 640, "height": 480} for n in range(captions // 5)]
    for image in images:
        (folder / "train2017" / str(image["file_name"])).touch()
    notes = [{"id": n, "image_id": n // 5, "caption": " ".join(rng.choices(words, k=10))} for n in range(captions)]
    (folder / "captions_train2017.json").write_text(json.dumps({"images": images, "annotations": notes}), "utf-8")


def peak_megabytes() -> float:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(folder: Path) -> None:
    start = time.process_time()
    corpus = read_corpus(folder)
    seconds = time.process_time() - start
    print(json.dumps([sum(len(example.captions) for example in corpus.splits["train"]), seconds, peak_megabytes()]))


def main() -> None:
    """Each step has its own process, so that the peak is the reader's alone."""
    figures = []
    for captions in (CAPTIONS // 10, CAPTIONS):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, __file__, folder, str(captions)], check=True)
            tries = [subprocess.check_output([sys.executable, __file__, folder]) for _ in range(REPEATS)]
            count, seconds, megabytes = min(map(json.loads, tries))
        print(f"{count:>8,} captions: {seconds:5.2f} s of processor time, peak {megabytes:,.0f} MB")
        figures.append((seconds, megabytes))
    slower, larger = (full / tenth for tenth, full in zip(*figures, strict=True))
    print(f"ten times the data: {slower:.1f} times the time, {larger:.1f} times the memory")
    if count != CAPTIONS:
        sys.exit(f"Only {count:,} of the captions were read.")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        generate(Path(sys.argv[1]), int(sys.argv[2]))
    elif len(sys.argv) == 2:
        measure(Path(sys.argv[1]))
    else:
        main()
