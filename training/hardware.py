"""What this machine has, in words for the user."""

import os
import subprocess

import torch

_CPU_EXHAUSTED = ("can't allocate memory", "not enough memory")
_DEVICE_EXHAUSTED = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED")


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' if threads > 1 else ''})"
    return str(device)


def free_memory(device: torch.device) -> int:
    """In bytes. Other devices than CUDA's share the machine's memory."""
    import psutil

    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's allocator raises an error of its own type."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _CPU_EXHAUSTED + _DEVICE_EXHAUSTED)


def nvidia_gpus() -> list[str]:
    """Those that the driver lists, each as "name, driver version", whether or not torch can use them."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return listing.stdout.strip().splitlines()


def why_gpu_is_idle() -> str | None:
    """Where the machine has an NVIDIA GPU that torch does not see, and the user has not hidden it."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    gpus = nvidia_gpus()
    if not gpus:
        return None
    name, _, driver = gpus[0].rpartition(", ")
    if torch.version.cuda is None:
        cause = "was built without CUDA"
    else:
        cause = f"was built for CUDA {torch.version.cuda}, which does not start with driver {driver}"
    return f"This machine has a GPU ({name}), but torch {torch.__version__} {cause}. pytorch.org lists other builds."


def why_gpu_is_too_old(device: torch.device) -> str | None:
    """Where torch sees a GPU, but was built only for later ones."""
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        return None
    built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    major, minor = torch.cuda.get_device_capability(device)
    if not built or 10 * major + minor >= min(built):
        return None
    return (
        f"the {torch.cuda.get_device_name(device)} is sm_{major}{minor}, and torch {torch.__version__} starts at "
        f"sm_{min(built)}; pytorch.org lists other builds"
    )
