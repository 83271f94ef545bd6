"""Experiments: variants of a recipe, trained over several seeds at equal steps, and compared in one report."""
