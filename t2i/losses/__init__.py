"""The losses of both networks."""
