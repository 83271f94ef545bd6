"""Operators that equal torch's, and are faster or more exact."""
