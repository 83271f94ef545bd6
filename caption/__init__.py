"""Captioners, decoding and their objectives."""
