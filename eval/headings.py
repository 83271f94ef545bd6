"""Scores under the headings that papers give them, and the few that a table or a summary leads with."""

from collections.abc import Iterable

from mirrorlab.eval.metric import find

MAIN = {"fid": "FID", "is": "IS", "r_precision": "R-precision", "bleu_4": "BLEU-4", "cider_d": "CIDEr-D"}
NETWORKS = {
    "": "",
    "clean": "clean-fid",
    "torchvision": "torchvision",
    "siglip": "SigLIP",
    "clip": "CLIP",
    "dinov2": "DINOv2",
    "resnet50": "ResNet-50",
    "small_judge": "small judge",
    "damsm": "own DAMSM",
}
"""By the ending of a score's name, the most telling first."""


def _split(name: str) -> tuple[str, str]:
    """The name of its metric as the score spells it, and the rest."""
    metric = find(name)
    stems = [stem for stem in (metric.key, *metric.aliases) if name.startswith(stem)] if metric else [name]
    stem = max(stems, key=len)
    return stem, name.removeprefix(stem).removeprefix("_")


def heading(name: str) -> tuple[str, str]:
    """The heading, and in brackets what sets this score apart, if anything. Only Inception gives an "FID"."""
    metric = find(name)
    if metric is None:
        return name, ""
    stem, rest = _split(name)
    remark = NETWORKS.get(rest) or rest.replace("vs_run_", "vs ", 1).replace("_", " ")
    return "FD" if stem == "fd" else metric.heading, f"({remark})" if remark else ""


def preferred(key: str, names: Iterable[str]) -> list[str]:
    """The scores of that metric, on the most telling network first."""
    order = [*NETWORKS]
    own = [name for name in names if (metric := find(name)) and metric.key == key]
    return sorted(own, key=lambda name: order.index(rest) if (rest := _split(name)[1]) in order else len(order) - 2.5)
