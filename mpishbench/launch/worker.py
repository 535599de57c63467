"""A worker process: pickled tasks come in on standard input, and what they say goes out on standard output."""

import gc
import importlib
import os
import pickle
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpishbench.errors import InputError, describe
from mpishbench.launch import guardian

Emit = Callable[[Any], None]
MARK = "MPISHBENCH_WORKER"  # in a worker's environment


@dataclass(frozen=True)
class Task:
    """A call of a function of `launch`, with an `emit` after its arguments.

    The function goes by its name, so that the command need not import it, and torch with it.
    """

    module: str
    function: str
    arguments: tuple[Any, ...]

    def __call__(self, emit: Emit) -> Any:
        return getattr(importlib.import_module(f"mpishbench.launch.{self.module}"), self.function)(
            *self.arguments, emit
        )


@dataclass(frozen=True)
class Ended:
    """A task's last message: what it returned, or the exception that it raised."""

    value: Any


def main(command: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command decides when to stop
    guardian.split_off(command)
    messages, orders = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # whatever a user's code prints must not land among the messages
    sys.stdout = sys.stderr  # which holds back no line, for a worker ends without flushing
    os.environ[MARK] = "1"
    # Inductor's trial of the compiler takes seconds, and each kernel is proved anyway.
    os.environ.setdefault("TORCHINDUCTOR_VEC_ISA_OK", "1")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.path[:] = pickle.load(orders)

    def send(message: Any) -> None:
        try:
            pickle.dump(message, messages)
            messages.flush()
        except BrokenPipeError:
            os._exit(0)

    gc.disable()  # importing torch makes a million objects, and next to no garbage
    from mpishbench.engine.device import keep_freed_memory

    gc.freeze()
    gc.enable()
    keep_freed_memory()
    while orders.peek(1):
        try:
            send(Ended(pickle.load(orders)(send)))
        except InputError as error:
            send(Ended(InputError(str(error))))
        except OSError as error:
            send(Ended(OSError(error.errno, error.strerror or str(error), error.filename)))
        except Exception as error:
            send(Ended(RuntimeError(describe(error))))
    os._exit(0)
