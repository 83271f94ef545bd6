"""One file for each metric of captions."""
