"""The losses that several papers share. A paper's own are in its file."""
