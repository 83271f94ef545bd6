"""Generators that take more than a caption, with their judges and losses."""
