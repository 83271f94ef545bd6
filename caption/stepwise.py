from mirrorlab.caption.autoregressive import AutoregressiveCaptioner as Stepwise  # noqa: F401  # MOVED
