"""People's answers in rating studies, and the scores that follow from them. Nothing here imports torch."""

ANSWERS = "ratings.jsonl"
"""The file of a run's folder that holds them."""
