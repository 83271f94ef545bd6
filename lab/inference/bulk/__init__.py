"""Captioning many image files, into a results file that can be continued after a stop."""
