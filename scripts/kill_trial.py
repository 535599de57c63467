"""Kill a grid with SIGKILL at 20 random moments, and compare its numbers with an undisturbed one's."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import mpishbench
from mpishbench import store

GRID = "train --preset quick --act mpish --seeds 2 --epochs 30 --set augment=on --device cpu --threads 1"
random.seed(0)


def start(out):
    line = [sys.executable, "-m", "mpishbench", *GRID.split(), "--checkpoint-every=0", f"--out={out}"]
    return subprocess.Popen(line, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def epochs(out):
    return sum(len(run.history.seconds) for run in store.load([out]).runs)


with tempfile.TemporaryDirectory() as scratch:
    calm, killed = Path(scratch, "calm"), Path(scratch, "killed")
    undisturbed = start(calm)
    for kill in range(20):
        before, process = epochs(killed), start(killed)
        while kill % 2 and epochs(killed) == before and process.poll() is None:  # every other one is in mid-run
            time.sleep(0.02)
        time.sleep(random.uniform(0, 0.6 if kill % 2 else 6))
        assert process.poll() is None, "the grid ended before its last kill"
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        for checkpoint in killed.rglob("checkpoint.pt"):
            torch.load(checkpoint, weights_only=True)
        print(f"kill {kill + 1}: {epochs(killed)} epochs are stored, and every file reads", flush=True)
    assert (start(killed).wait(), undisturbed.wait()) == (0, 0)
    ours, wanted = (mpishbench.load(each) for each in (killed, calm))
    assert ours.epochs.drop(columns="seconds").equals(wanted.epochs.drop(columns="seconds"))
    print("The numbers are identical.", [run.notes for run in ours.records.runs])
