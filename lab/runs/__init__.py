"""A run on disk, and the job that fills it."""
