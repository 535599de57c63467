"""Time what users wait for apart from training steps, on small and large inputs.

python benchmarks/waits.py [start] [done] [results] [folder] [module] [overhead] [jobs] [dry-run]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn
from torch.utils.benchmark import Timer

from mpishbench import Mpish, records, settings, store
from mpishbench.engine.loop import Loop
from mpishbench.engine.probe import Probe
from mpishbench.launch import plan, tasks
from mpishbench.launch.jobs import Hardware, Seat
from mpishbench.recipe import Recipe
from mpishbench.spec import RunSpec

CLI = [sys.executable, "-m", "mpishbench"]
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def timed(name, line, **environment):
    line = [*CLI, *line.split()] if isinstance(line, str) else line
    began = time.perf_counter()
    out = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *line], env=os.environ | environment, text=True)
    seconds = time.perf_counter() - began
    print(f"{name:56}{seconds:8.2f} s{float(out.split()[-1]):7.0f} MB", flush=True)
    return seconds, out


def python(code):
    return [sys.executable, "-c", code]


def start():
    timed("--help", "--help")
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(Path("kernels").absolute()), "TMPDIR": str(Path.cwd())}
    timed("quick, cold compiler cache", "train --preset quick --out cold", **cache)
    timed("quick, warm", "train --preset quick --out warm", **cache)
    timed("quick, from Python", python("import mpishbench; mpishbench.train('quick', out='python')"), **cache)
    timed("quick, all done already", "train --preset quick --out warm")
    cold = dict.fromkeys(cache, tempfile.mkdtemp(dir=Path.cwd()))
    timed("timecost, cold compiler cache", "timecost --out timecost", **cold)


def done():
    line = "train --preset quick --act relu --epochs 1 --out done --seeds"
    subprocess.run([*CLI, *line.split(), "1"], capture_output=True, check=True)
    (run,) = store.load([Path("done")]).runs
    for seed in range(1, 10_000):
        copy = run.model_copy(update={"spec": run.spec.at(run.spec.recipe.lr, seed)})
        store.write(store.RunFolder.of(Path("done"), copy.spec).record, copy)
    for exports in "to be written", "current":
        timed(f"10,000 runs, all done; exports {exports}", f"{line} 10000")


def results():
    random = np.random.default_rng(0)
    for count in 200, 2000:
        out = Path(f"results{count}")
        for index in range(count):  # cells of 4 activations and 10 seeds, at 100 epochs
            act, curve = ["relu", "swish", "mish", "mpish"][index % 4], random.normal(90, 1, 100).tolist()
            fields = {"dataset": f"set{index // 200}", "model": f"net{index // 40 % 5}", "seed": index // 4 % 10}
            fields |= {"device": "cpu", "precision": "float32", "augment": "on", "data_digest": "", "act_digest": ""}
            spec = RunSpec(depth=None, act=act, label=act, recipe=Recipe(), revision=1, **fields)
            history = records.History(**dict.fromkeys(records.History.model_fields.keys() - {"step"}, curve))
            run = records.Run(spec=spec, started=records.now(), status="done", score=curve[-1], history=history)
            store.write(store.RunFolder.of(out, spec).record, run)
        for command in "compare", "plot", "report":
            timed(f"{command}, {count} runs", f"{command} {out}")
        timed(f"compare from Python, {count} runs", python(f"import mpishbench; mpishbench.compare('{out}')"))
        code = f"import pathlib, mpishbench.report.exports as e; e.export(pathlib.Path('{out}'))"
        timed(f"CSV and JSON exports, {count} runs", python(code))


def folder():
    random = np.random.default_rng(0)
    for count in 5_000, 50_000:
        for index in range(count):
            (path := Path(f"images{count}/class{index % 20}/{index}.jpg")).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (72, 96, 3), np.uint8)).save(path)
        code = f"import pathlib, mpishbench.data.sources as s; s.load(pathlib.Path('images{count}'), None, s.Recipe())"
        for state in "first time", "again":
            timed(f"a folder of {count} 96×72 JPEGs, {state}", python(code), XDG_CACHE_HOME=str(Path.cwd()))


def module():
    for name, act in {"nn.Mish()": nn.Mish(), "Mpish()": Mpish(), "Mpish(fused=True)": Mpish(fused=True)}.items():
        for shape in (32, 64), (256, 1024):
            x, grad = torch.randn(shape, requires_grad=True), torch.randn(shape)
            scope = {"act": act, "x": x, "grad": grad}
            act(x)
            timer = Timer("act(x).backward(grad)", globals=scope, num_threads=torch.get_num_threads())
            print(f"{f'{name} on {shape}, both ways':56}{1e6 * timer.blocked_autorange().median:8.0f} µs")


def overhead():
    """The shares of a run's loop that go to the diagnostics, and to all else that is not a step."""

    def clocked(call, seconds):
        def timed_call(*arguments, **options):
            began = time.perf_counter()
            result = call(*arguments, **options)
            seconds.append(time.perf_counter() - began)
            return result

        return timed_call

    for preset, model in ("quick", "convnet"), ("quick", "mlp"), ("quick-gpt", None), ("quick-vit", None):
        grid = settings.make_grid({"model": model, "act": "mpish"}.items(), preset)
        (job,) = plan.plan(grid, Hardware(("cpu",), ""), None, id)
        for _ in "warm-up", "measured":
            trainer, steps, probes, whole = tasks.trainer(job, Seat("cpu", 1)), [], [], []
            trainer.step = clocked(trainer.step, steps)
            run = records.Run(spec=job.spec, started=records.now())
            loop = Loop(trainer, run, store.RunFolder.of(Path("overhead"), job.spec), 60, id)
            with mock.patch.multiple(
                Probe, read=clocked(Probe.read, probes), functions=clocked(Probe.functions, probes)
            ):
                clocked(loop.train, whole)(tasks.factory(job.act))
        diagnostics, rest = sum(probes) / whole[0], 1 - (sum(steps) + sum(probes)) / whole[0]
        print(f"{f'{job.spec.network}: diagnostics, and the rest':56}{diagnostics:8.2%}{rest:8.2%}")


def jobs():
    sweep = "depth-sweep --dataset fashion-sample --act relu,mpish --seeds 1 --epochs 6 --device cpu"
    subprocess.run([*CLI, *sweep.split(), "--layers=1", "--out=warm-up"], capture_output=True, check=True)
    sweep += " --layers 12:30:18"
    one, two = (timed(f"a depth sweep with --jobs {n}", f"{sweep} --jobs {n} --out jobs{n}")[0] for n in (1, 2))
    print(f"two workers are {one / two:.2f}× as fast")


def dry_run():
    grids = [
        "train --preset quick --seeds 2",
        "train --preset quick --model mobilenet --act relu,mpish --seeds 1 --epochs 1",
        "depth-sweep --dataset fashion-sample --layers 9,23 --act mish --seeds 2 --epochs 4 --jobs 2",
    ]
    for index, grid in enumerate(grids):
        out = subprocess.check_output([*CLI, *grid.split(), f"--out=dry{index}", "--dry-run"], text=True)
        seconds = timed(f"estimated {re.search(r'about (.+) here', out)[1]}, and took", f"{grid} --out dry{index}")[0]
        print(f"  {pd.read_csv(f'dry{index}/runs.csv')['seconds'].sum():.1f} of its {seconds:.1f} s were epochs")


if __name__ == "__main__":
    parts = {
        each.__name__.replace("_", "-"): each
        for each in (start, done, results, folder, module, overhead, jobs, dry_run)
    }
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in sys.argv[1:] or parts:
            parts[part]()
