"""The metrics that only a run can give. Each is a function of `Samples`, and has a line in `eval/metric.py`."""
