"""Generators that take more than a caption, each in a file named after its paper."""
