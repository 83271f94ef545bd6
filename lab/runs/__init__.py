"""Defining a run: its settings, recipe, data and networks, and the folder that stores it."""
