"""Scoring a run on held-out data under a named protocol."""
