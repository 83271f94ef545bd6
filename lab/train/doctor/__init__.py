"""Whether this machine trains rightly."""
