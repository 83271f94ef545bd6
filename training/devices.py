"""Choosing a device, and preparing a process of our own for training."""

import ctypes
import mmap
import os
import platform
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch

from mirrorlab.common.errors import InputError, log
from mirrorlab.training import distributed, hardware
from mirrorlab.training.launchers import has_own_gpus

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_MADV_HUGEPAGE = 14
_kept = ExitStack()


def torch_is_at_least(release: str) -> bool:
    return torch.__version__ >= release


def memory_format(device: torch.device) -> torch.memory_format:
    """The layout of maps and convolution kernels: channels-last, which is faster, wherever its gradients are right.

    Before torch 2.14, CUDA's padded average pool has a wrong backward pass in that layout (pytorch/pytorch#188344).
    On MPS, so have batch normalisation (#175189) and, perhaps still, pooling (#175190).
    """
    right = device.type == "cpu" or (device.type == "cuda" and torch_is_at_least("2.14"))
    return torch.channels_last if right else torch.contiguous_format


def laid_out(maps: torch.Tensor) -> torch.Tensor:
    """[B, C, H, W] in its device's layout. A layer passes its input's layout on, so maps enter a network by this."""
    return maps.contiguous(memory_format=memory_format(maps.device))


def why_gpu_is_passed_over() -> str | None:
    """Where the machine has a GPU, and the default device is the CPU all the same."""
    if torch.backends.mps.is_available() and not torch_is_at_least("2.14"):
        return f"Training on an Apple GPU needs torch 2.14 or later; {torch.__version__} lacks some of the operators."
    return hardware.why_gpu_is_idle()


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if reason := why_gpu_is_passed_over():
        log.warning("%s The CPU is used.", reason)
        return "cpu"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or the best one present."""
    if name is None or name == "auto":
        name = _best_device()
    device = None
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = (device and hardware.why_gpu_is_too_old(device)) or str(error).strip().splitlines()[0][:160]
        raise InputError(f"The device {str(name)!r} cannot be used here ({cause}). Try --device cpu.") from None
    return device


def local_device(name: str | None = None) -> torch.device:
    """As `choose_device`; but under a launcher each process takes a GPU of its own, and touches no other."""
    wants_cuda = torch.cuda.is_available() if name in (None, "auto") else str(name).startswith("cuda")
    if distributed.launched() == 1 or not wants_cuda:
        return choose_device(name)
    present = torch.cuda.device_count()
    index = 0 if present == 1 and has_own_gpus() else int(os.environ.get("LOCAL_RANK", "0"))
    if index >= present:
        raise InputError(f"This machine has {present} GPUs, but more processes. Start one process for each GPU.")
    torch.cuda.set_device(index)
    return choose_device(f"cuda:{index}")


def own_device(name: str | None = None) -> torch.device:
    """This process's device, once it has met the launcher's other processes, if there are any."""
    return distributed.join(local_device(name))


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware itself computes in bfloat16. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def has_fp16(device: torch.device) -> bool:
    """Whether it is a GPU with tensor cores.

    Of capability 7.5, only the RTX cards and the T4 have them. On the others, such as the GTX 16 series, the MX450 and
    the Quadro T1000, convolutions in fp16 can give NaN (pytorch/pytorch#58123).
    """
    if device.type != "cuda":
        return False
    capability = torch.cuda.get_device_capability(device)
    if capability == (7, 5):
        return bool(re.search(r"RTX|\bT4G?\b", torch.cuda.get_device_name(device)))
    return capability >= (7, 0)


def precision_on(device: torch.device, precision: str) -> str:
    """What a setting of "fp32", "bf16", "fp16" or "auto" comes to."""
    if precision != "auto":
        return precision
    if has_bf16(device):
        return "bf16"
    return "fp16" if has_fp16(device) else "fp32"


def in_precision(device: torch.device, precision: str) -> AbstractContextManager[object]:
    """Products and convolutions inside it run in that precision. Gradients in fp16 need loss scaling."""
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision_on(device, precision))
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse freed blocks. By default it returns large ones, and each step pays for page faults again.

    This changes the whole process, so it is for commands and their workers, never for a library call.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    # Grow the heap now, untouched, and ask for huge pages there: fewer faults, and far fewer address translations.
    size = ctypes.c_size_t(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2)
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(size):
        libc.madvise(ctypes.c_void_p(start - start % mmap.PAGESIZE), size, _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
    try:
        yield
    finally:  # to where glibc's own adjustment ends up in any program that frees large blocks
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


def keep_freed_memory() -> None:
    """For the rest of the process."""
    _kept.enter_context(keeping_freed_memory())
