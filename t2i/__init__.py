"""Generators, discriminators and their objectives."""
