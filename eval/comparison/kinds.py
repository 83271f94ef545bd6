"""What a score's name says about it. Names may carry a prefix or a suffix, as in `fd_dinov2`."""

import re

CAPTIONS = "Captions"
IMAGES = "Pictures"
OTHER = "Other scores"

_CAPTION_HIGHER = "bleu|meteor|rouge|cider|spice|scene_graph"
_CAPTION_LOWER = "perplexity|dangling"
_IMAGE_HIGHER = "is|precision|recall|soa|vs|gan_train|gan_test|oracle|hype"
_IMAGE_LOWER = "fid|fd|kid|swd"


def _has(name: str, words: str) -> bool:
    return re.search(f"(?:^|[^a-z])(?:{words})(?:$|[^a-z])", name.lower()) is not None


def direction(name: str) -> int:
    """1 where higher is better, -1 where lower is, and 0 where neither is known to be."""
    if _has(name, f"{_CAPTION_LOWER}|{_IMAGE_LOWER}"):
        return -1
    return int(_has(name, f"{_CAPTION_HIGHER}|{_IMAGE_HIGHER}|clip_score"))


def family(name: str) -> str:
    if _has(name, f"{_IMAGE_HIGHER}|{_IMAGE_LOWER}|lpips|gan_base|cycle|redescribed") and not _has(name, "caption"):
        return IMAGES
    if _has(name, f"{_CAPTION_HIGHER}|{_CAPTION_LOWER}|vocabulary|distinct|novel|length|caption"):
        return CAPTIONS
    return OTHER
