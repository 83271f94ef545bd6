"""Kernels that equal torch's within rounding, and make training on a CPU faster."""
