"""Worker processes. All training and timing runs in them, so a crash costs one run and no more.

They are plain subprocesses: unlike `multiprocessing`, those need no `__main__` guard in a user's
script, and unlike `ProcessPoolExecutor`, one death does not break the rest.
"""

import contextlib
import pickle
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, TypeVar

Item = TypeVar("Item")


class WorkerDied(RuntimeError):
    pass


class _Worker:
    def __init__(self, inbox: "queue.SimpleQueue[tuple[_Worker, str, Any]]") -> None:
        command = [
            sys.executable,
            "-c",
            "import sys; del sys.path[0]; from mpishbench.launch.worker import main; main()",
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.reader = threading.Thread(target=self._read, args=(inbox,), daemon=True)
        self.reader.start()
        self.send(sys.path)

    def send(self, value: Any) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # the reader reports the death
            pickle.dump(pickle.dumps(value), self.process.stdin)
            self.process.stdin.flush()

    def _read(self, inbox: "queue.SimpleQueue[tuple[_Worker, str, Any]]") -> None:
        assert self.process.stdout
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                kind, value = pickle.load(self.process.stdout)
                inbox.put((self, kind, value))
        code = self.process.wait()
        cause = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        hint = ", as happens when memory runs out" if code == -9 else ""
        inbox.put((self, "result", WorkerDied(f"its worker {cause}{hint}")))

    def end(self) -> None:
        """Every file is written atomically, so a worker can be killed at any moment."""
        self.process.kill()
        self.reader.join()
        with contextlib.suppress(BrokenPipeError), self.process:
            pass


def run(
    items: deque[Item], task: Callable[[Item], Callable[..., Any]], seats: Sequence[Any]
) -> Generator[tuple[Item, str, Any], None, None]:
    """Call `task(item)(seat=..., emit=...)` in one worker a seat. The caller may add items meanwhile.

    Yields `(item, "start", None)`, then `(item, "event", emitted)` any number of times, then
    `(item, "result", value or exception)`.
    """
    inbox: queue.SimpleQueue[tuple[_Worker, str, Any]] = queue.SimpleQueue()
    workers: dict[int, _Worker] = {}
    busy: dict[_Worker, Item] = {}
    try:
        while items or busy:
            for place, seat in enumerate(seats):
                if items and workers.get(place) not in busy:
                    if place in workers and workers[place].process.poll() is not None:
                        workers.pop(place).end()
                    if place not in workers:
                        workers[place] = _Worker(inbox)
                    busy[workers[place]] = item = items.popleft()
                    workers[place].send(partial(task(item), seat=seat))
                    yield item, "start", None
            worker, kind, value = inbox.get()
            if worker in busy:
                if isinstance(value, Exception) or getattr(value, "status", None) == "failed":
                    worker.end()  # a failure may have left its device unusable
                yield busy.pop(worker) if kind == "result" else busy[worker], kind, value
    finally:
        for worker in workers.values():
            worker.end()
