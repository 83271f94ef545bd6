"""Which image scores are ranked together, whichever command or release stated their protocols."""

import pytest

from mirrorlab.eval.comparison.protocols import obstacle
from mirrorlab.eval.score import Score

SHARED = {"name": "mirrorlab", "generated": 50, "real": 50, "network": "inception.pth", "weights": "ab", "size": 299}
BY_EXAMPLES = {"split": "test", "examples": "e1", "picture_size": 64, "judge_in_training": False, "real_value": "..."}
BY_PIXELS = {"reference": "flowers", "reference_digest": "d1"}
BY_BOTH = {**BY_EXAMPLES, "reference_digest": "d1"}
CROPPED = {"real_framing": "middle 64 of 76 px, as in training"}
STATISTICS = {**BY_EXAMPLES, "reference": "statistics s1"}


@pytest.mark.parametrize(
    ("name", "first", "second", "difference"),
    [
        ("fid", BY_EXAMPLES, BY_BOTH, None),
        ("fid", BY_PIXELS, BY_BOTH, None),
        ("fid", BY_PIXELS, BY_PIXELS | {"reference": "a copy"}, None),
        ("fid", BY_PIXELS, BY_BOTH | CROPPED, None),
        ("fid", STATISTICS, {"reference": "real.npz", "reference_digest": "s1"}, None),
        ("is", BY_EXAMPLES | CROPPED, {}, None),
        ("fid", BY_EXAMPLES, BY_PIXELS, "examples"),
        ("fid", BY_EXAMPLES, BY_BOTH | {"examples": "e2"}, "examples"),
        ("fid", BY_PIXELS, BY_BOTH | {"reference_digest": "d2"}, "reference_digest"),
        ("fid", BY_EXAMPLES, BY_BOTH | CROPPED, "real_framing"),
        ("fid", BY_EXAMPLES, STATISTICS, "reference_statistics"),
        ("fd_dinov2", BY_BOTH, BY_BOTH | {"size": 112}, "size"),
        ("r_precision_clip", {"captions_digest": "c1"}, {"captions_digest": "c2"}, "captions_digest"),
        ("cider_d", BY_EXAMPLES, {}, "examples"),
    ],
)
def test_only_differences_that_bear_on_the_number_stop_the_ranking(name, first, second, difference):
    found = obstacle(name, {"a": Score(1, SHARED | first), "b": Score(2, SHARED | second)})
    assert found is None if difference is None else f"{difference} is " in found
