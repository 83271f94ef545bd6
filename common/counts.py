"""How much one command or call may ask of a trained run. docs/guides/outputs.md states these figures."""

from numbers import Integral

from mirrorlab.common.errors import InputError

COPIES = 100_000  # of one caption
IMAGES = 1_000_000  # that one command draws
PROMPT_CHARACTERS = 100_000
BEST_OF = 1000
ROUNDS = 1000
FRAMES = 1000
BEAM = 256
SAMPLES = 100_000  # test examples of the cycle's measures
QUESTIONS = 100_000  # for one rater
RUNS = 1000  # of an experiment: variants times seeds
WORKERS = 64


def check_count(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number of at least {least} and at most {most:,}, not {value!r}.")
