"""How large the counts and sizes of image scores may be."""

from numbers import Integral

from mirrorlab.common.errors import InputError

IMAGES = 2_000_000  # in one set; ImageNet has 1.3 million
INPUT_SIZE = 1024
LPIPS_SIZE = 4096
STATISTICS_WIDTH = 16_384  # such a covariance takes 2 GB
KID_SUBSETS = 1000
KID_SUBSET_SIZE = 100_000
IS_SPLITS = 1000
NEIGHBOURS = 1000
NEGATIVES = 100_000
SEED = 2**32 - 1


def check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")
