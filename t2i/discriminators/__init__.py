"""The discriminators, each in a file named after its paper."""
