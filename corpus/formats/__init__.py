"""One reader for each way of keeping captions. Each returns Annotations; `loading/join.py` finds their images."""
