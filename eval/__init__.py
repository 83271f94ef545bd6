"""Metrics and judges, usable without any model of ours."""
