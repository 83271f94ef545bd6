"""Judging a run: scores on held-out data, the cycle's measures, ratings and the report."""
