"""The table of metrics."""

import subprocess
import sys

import pytest

from mirrorlab.eval.metric import (
    GROUPS,
    METRICS,
    Direction,
    Subject,
    by_name,
    caption_metrics,
    describe,
    grouped,
    image_metrics,
)


def test_every_line_is_complete():
    names = [name for metric in METRICS for name in (metric.key, *metric.aliases)]
    assert len(names) == len(set(names))
    assert all(metric.group in GROUPS and metric.part_of in ("", *by_name()) for metric in METRICS)
    assert all(callable(metric.load()) for metric in (*image_metrics(), *caption_metrics()))


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        (Direction.LOWER, "fid fd_dinov2 kid_clip scene_fd_clip perplexity swd_64 redescription_own_jpeg"),
        (
            Direction.HIGHER,
            "is is_resnet50 r_precision soa_c_detr ref_clip_score cider_d/in-domain human_match_vs_real#2",
        ),
        (Direction.NEITHER, "distinct length gan_base_dinov2 oracle_given_shuffled mystery"),
        (Direction.LOWER, "clean-FID val/KID"),
        (Direction.HIGHER, "CIDEr BLEU4 test_IS"),
    ],
)
def test_directions(direction, names):
    assert {describe(name).direction for name in names.split()} == {direction}


def test_a_score_takes_its_heading_and_unit_from_the_longest_key_that_fits():
    labels = [describe(name).label for name in ("r_precision_dinov2", "precision_dinov2", "cider_d", "cider")]
    assert labels == ["R-precision (%)", "Precision (0 to 1)", "CIDEr-D", "CIDEr"]


def test_a_caption_metric_of_redescribed_images_is_a_score_of_images():
    def subjects(*names):
        return {describe(name).group.subject for name in names}

    assert subjects("cycle_cider_d", "oracle_objects", "lpips") == {Subject.IMAGES}
    assert subjects("cider_d", "oracle_caption_objects", "scene_graph_size") == {Subject.CAPTIONS}


def test_scores_are_grouped_in_the_tables_order():
    sections = grouped(["bleu_4", "oracle_caption_count", "swd", "oracle_count"])
    assert list(sections.values()) == [["oracle_caption_count", "oracle_count"], ["swd"], ["bleu_4"]]


def test_the_help_lists_the_table_and_imports_no_torch():
    code = "import sys; sys.modules['torch'] = None; from mirrorlab.cli import main; main(['evaluate', '--help'])"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True)
    assert all(name in done.stdout for name in ("clip_score", "lpips", "perplexity"))
