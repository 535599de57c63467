"""What this computer offers: memory, cores and a cache folder."""

import os
import platform
from pathlib import Path

import platformdirs
import psutil


def memory() -> int:
    """Bytes that a new job may use, within a container's limit."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else ""
    available = psutil.virtual_memory().available
    return min(available, int(text)) if text.isdigit() else available


def cores() -> int:
    """Physical cores that this process may use. `OMP_NUM_THREADS` overrides the count."""
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(asked):
        return int(asked)
    physical = psutil.cpu_count(logical=False) or 1
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().split("\n\n")[0].splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    # Cloud hosts give several generations one name; the family and model tell them apart.
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"


def cache() -> Path:
    return platformdirs.user_cache_path("mpishbench")
