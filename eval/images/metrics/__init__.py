"""One file for each metric of images."""
