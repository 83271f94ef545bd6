"""Driving a run: from a request to trained stages and a report."""
