"""Choosing a device, and setting up a process to train on it."""

import ctypes
import gc
import platform
import re
from importlib.metadata import version

import torch

from mpishbench import machine
from mpishbench.errors import InputError


def choose(asked: str | None) -> list[torch.device]:
    """The devices to share out. `cuda` means every visible GPU, and `cuda:0,cuda:2` some of them."""
    gpus, has_mps = (torch.cuda.device_count() if torch.cuda.is_available() else 0, torch.backends.mps.is_available())
    text = (asked or "auto").lower().replace(" ", "")
    if text == "auto":
        text = "cuda" if gpus else "mps" if has_mps else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda|cuda:[0-9]{1,2}(,cuda:[0-9]{1,2})*", text):
        raise InputError(f"unknown device {asked!r}; write cpu, mps, cuda, or a list such as cuda:0,cuda:1")
    if text == "mps" and not has_mps:
        raise InputError("--device mps: torch finds no Apple GPU here")
    found = [torch.device(each) for each in text.split(",")]
    if found[0].type == "cuda" and max(each.index or 0 for each in found) >= gpus:
        raise InputError(f"--device {text}: torch finds {gpus or 'no'} CUDA GPU(s) here")
    return [torch.device("cuda", index) for index in range(gpus)] if text == "cuda" else found


def settle_precision(asked: str, device: torch.device) -> str:
    if asked == "tf32" and device.type != "cuda":
        raise InputError("precision=tf32 needs a CUDA GPU")
    if device.type != "cuda" or asked not in ("auto", "bf16") or not torch.cuda.is_available():
        # With no GPU in sight, the run is bound for a cluster, whose GPUs are taken to have bf16.
        return asked if asked != "auto" else "bf16" if device.type == "cuda" else "float32"
    with torch.cuda.device(device):
        supported = torch.cuda.is_bf16_supported(including_emulation=False)
    if asked == "bf16" and not supported:
        raise InputError("precision=bf16: this GPU does not support it")
    return "bf16" if supported else "float32"


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back, only to fault them in again on the next step.

    This holds for the whole process, so it is only for processes that mpishbench starts.
    """
    if platform.libc_ver()[0] == "glibc":
        mmap_max, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)


def set_up(device: torch.device, precision: str, threads: int) -> None:
    """Before each run or timing. It also returns the last one's memory, so that free memory reads true."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
    torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        torch.cuda.empty_cache()
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def environment(device: torch.device) -> dict[str, str]:
    return {
        "device": device.type,
        "processor": torch.cuda.get_device_name(device) if device.type == "cuda" else machine.processor(),
        "vectors": torch.backends.cpu.get_cpu_capability(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "mpishbench": version("mpishbench"),
    }
