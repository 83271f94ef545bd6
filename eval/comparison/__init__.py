"""Saved scores side by side, ranked only where their protocols agree."""

from mirrorlab.eval.comparison.formats import write_comparison
from mirrorlab.eval.comparison.saved import load_scores
from mirrorlab.eval.comparison.table import compare

__all__ = ["compare", "load_scores", "write_comparison"]
