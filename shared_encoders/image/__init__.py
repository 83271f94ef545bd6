"""Image backbones and detectors, and the cache of their features."""
