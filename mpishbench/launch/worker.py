"""A worker process: pickled tasks come in on standard input, and events go out on standard output."""

import os
import pickle
import queue
import signal
import sys
import threading
from typing import Any

from mpishbench.errors import InputError, describe


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command decides when to stop
    events, orders = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # whatever a user's code prints must not land among the events
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes however the command ends, even by SIGKILL, and takes the worker with it.
        try:
            while True:
                tasks.put(pickle.load(orders))
        finally:
            os._exit(0)

    def send(kind: str, value: Any) -> None:
        try:
            pickle.dump((kind, value), events)
            events.flush()
        except BrokenPipeError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    sys.path[:] = pickle.loads(tasks.get())
    from mpishbench.engine.device import keep_freed_memory

    keep_freed_memory()
    while True:
        try:
            task = pickle.loads(tasks.get())
            send("result", task(emit=lambda value: send("event", value)))
        except Exception as error:
            send("result", error if type(error) in (InputError, OSError) else RuntimeError(describe(error)))
