"""One reader for each way of keeping captions. Each returns Annotations; `joining` finds their images."""
