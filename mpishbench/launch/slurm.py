"""Handing runs to Slurm as a job array, through submitit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mpishbench.engine.device import keep_freed_memory
from mpishbench.errors import InputError, describe
from mpishbench.launch import tasks
from mpishbench.launch.plan import Job
from mpishbench.report import exports

MAX_ARRAY = 1000  # Slurm's default limit
MAX_TIMEOUTS = 50
GPU_SETTINGS = {"gpus_per_node", "gpus_per_task", "num_gpus", "gres"}


def target(asked: str | None, settings: dict[str, Any]) -> torch.device:
    """The kind of device that the jobs will have. The machine that submits them may have none."""
    kind = (asked or "auto").lower()
    if kind == "auto":
        kind = "cuda" if settings.keys() & GPU_SETTINGS or torch.cuda.is_available() else "cpu"
    if kind not in ("cpu", "cuda"):
        raise InputError(f"--slurm takes --device cpu or cuda, not {asked}")
    return torch.device(kind)


@dataclass(frozen=True)
class Task:
    job: Job
    policy: tasks.Policy
    threads: int | None

    def __call__(self) -> None:
        keep_freed_memory()
        threads = self.threads or int(os.environ.get("SLURM_CPUS_PER_TASK", 1))
        seat = tasks.Seat(torch.device(self.job.spec.device), threads)
        run = tasks.train(self.job, self.policy, False, seat, lambda event: None)
        exports.export(self.policy.out)
        if run and run.error:
            raise RuntimeError(run.error)

    def checkpoint(self) -> Any:
        """submitit calls this on pre-emption or time-out. The same task resumes from the run's folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def executor(settings: dict[str, Any], policy: tasks.Policy, device: torch.device, threads: int | None) -> Any:
    try:
        import submitit
    except ModuleNotFoundError:
        raise InputError('--slurm needs submitit: pip install ".[slurm]" in the mpishbench checkout') from None
    settings = dict(settings)
    cluster = settings.pop("cluster", "slurm")
    gpus = {"gpus_per_node": 1} if device.type == "cuda" and not settings.keys() & GPU_SETTINGS else {}
    settings = {"job_name": "mpishbench", "time": 240, "cpus_per_task": threads or 4, "mem": "16G"} | gpus | settings
    if not isinstance(settings["time"], int):
        raise InputError(f"slurm.time={settings['time']}: give whole minutes")
    try:
        found = submitit.AutoExecutor(policy.out / "slurm", cluster, slurm_max_num_timeout=MAX_TIMEOUTS)
        found.update_parameters(**{f"slurm_{key}": value for key, value in settings.items()})
        if cluster != "slurm":  # submitit's stand-in on this machine, for trying a grid out
            found.update_parameters(timeout_min=settings["time"])
    except (RuntimeError, ValueError, NameError) as error:
        raise InputError(f"--slurm: {' '.join(str(error).split())[:300]}") from None
    return found


def submit(found: Any, jobs: Sequence[Job], policy: tasks.Policy, threads: int | None) -> list[Any]:
    submitted: list[Any] = []
    for start in range(0, len(jobs), MAX_ARRAY):
        try:
            submitted += found.submit_array([Task(job, policy, threads) for job in jobs[start : start + MAX_ARRAY]])
        except RuntimeError as error:
            raise InputError(f"Slurm refused the array after {start} jobs: {describe(error)}") from None
    return submitted
