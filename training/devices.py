"""Choosing a device, and preparing a process of our own for training."""

import ctypes
import platform

import torch

from mirrorlab.corpus.errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one present."""
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).strip().splitlines()[0][:160]
        raise InputError(f"The device {str(name)!r} cannot be used here ({cause}). Try --device cpu.") from None
    return device


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. By default it returns them, and every step pays for the page faults again.

    This changes the whole process, so only the command line calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the largest that glibc accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
