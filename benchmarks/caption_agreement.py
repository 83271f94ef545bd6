"""How well each caption metric agrees with people: Kendall tau-c on Flickr8k-Expert (Hodosh et al. 2013).

python benchmarks/caption_agreement.py Flickr8k_text [METRIC,...]
"""

import sys
from collections import defaultdict
from pathlib import Path

from scipy.stats import kendalltau

from mirrorlab.eval.captions import score_each

PUBLISHED = {"bleu_1": 32.3, "bleu_4": 30.8, "rouge_l": 32.3, "meteor": 41.8, "cider_d": 43.9}


def agreement(folder: Path, metrics: list[str]) -> dict[str, float]:
    """Pairs whose candidate is one of the image's references are dropped; the three ratings stay separate."""
    captions = dict(line.split("\t") for line in (folder / "Flickr8k.token.txt").read_text("utf-8").splitlines())
    groups = defaultdict(list)
    for key, caption in captions.items():
        groups[key.partition("#")[0]].append(caption)
    rated = [line.split("\t") for line in (folder / "ExpertAnnotations.txt").read_text("utf-8").splitlines()]
    rated = [row for row in rated if captions[row[1]] not in groups[row[0]]]
    candidates = {number: captions[row[1]] for number, row in enumerate(rated)}
    references = {number: groups[row[0]] for number, row in enumerate(rated)}
    ratings = [int(rating) for row in rated for rating in row[2:]]
    return {
        name: 100 * kendalltau([value for value in values.values() for _ in range(3)], ratings, variant="c").statistic
        for name, values in score_each(candidates, references, metrics).items()
        if len(values) == len(rated)
    }


if __name__ == "__main__":
    asked = sys.argv[2].split(",") if len(sys.argv) > 2 else [*PUBLISHED, "scene_graph"]
    for metric, tau in agreement(Path(sys.argv[1]), asked).items():
        print(f"{metric:<24}{tau:7.3f}" + (f"  published {PUBLISHED[metric]}" if metric in PUBLISHED else ""))
