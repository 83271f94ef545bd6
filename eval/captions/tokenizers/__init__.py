"""The tokenisers of caption scores."""
