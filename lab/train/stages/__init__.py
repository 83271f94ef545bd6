"""The stage graph: what each stage needs and makes, and which settings decide its result."""
