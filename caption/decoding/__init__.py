"""Beam search, constrained beam search and sampling."""
