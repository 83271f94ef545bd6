"""The networks through which images are scored."""
