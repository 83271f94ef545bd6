from mirrorlab.bulk.objects import SURE, detector  # noqa: F401  # MOVED
