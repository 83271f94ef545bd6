from mirrorlab.cycles.captioner import RunCaptioner as Reader  # noqa: F401  # MOVED
