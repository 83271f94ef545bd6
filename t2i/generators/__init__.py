"""The generators that read one caption."""
