"""Time mpishbench beside the scripts that a user could write, in one run.

    python benchmarks/speed.py                          # everything, on CUDA if there is one
    python benchmarks/speed.py step --models squeezenet
    python benchmarks/speed.py transformers --transformers gpt:width=192:heads=6:context=128

Each contender has its own process, so that our allocator setting reaches no peer's step. They take turns.
"""

import argparse
import itertools
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import peers
import torch

from mpishbench import Mpish, models, names, workloads
from mpishbench.activations.registry import resolve
from mpishbench.engine import device as devices
from mpishbench.engine import timing
from mpishbench.engine.step import Setup, Trainer
from mpishbench.models.layers import Factory
from mpishbench.recipe import Recipe

DEVICE = devices.choose(None)[0]
CUDA = DEVICE.type == "cuda"
PAPER = ["resnet50", "densenet121", "mobilenet", "squeezenet", "seresnet18"]
PARTS = ["op", "step", "transformers", "epoch"]
SCRIPTS = ["plain", "tuned", *["tuned reduce-overhead"] * CUDA]


def op(name):
    devices.keep_freed_memory()  # for the peers too, or page faults would be most of the ratio
    act = {"ours": lambda: Mpish(fused=True), "relu": torch.nn.ReLU, "F.mish": torch.nn.Mish}.get(
        name, peers.TypedMpish
    )()
    x, grad = timing.op_inputs(timing.OP_SHAPES[-1], DEVICE, "float32")
    leaves = [x, *act.to(DEVICE).parameters()]
    forward = torch.compile(act) if name == "typed, compiled" else act
    return lambda: torch.autograd.grad(forward(x), leaves, grad)


def script(name, model, act, workload, recipe):
    kind = peers.TextScript if model.startswith("gpt") else peers.Script
    return kind(name != "plain", model, act, workload, recipe, DEVICE, name.partition(" ")[2] or None)


def step(name, model, act, batch_size=None):
    """The scripts run `act`. So do we as `ours`; as `relu` we run ReLU, gated if `act` is."""
    family = models.family(model)
    own = {"optimizer": "sgd", "lr": 0.02} if family == "mlp" else models.MODELS[family].recipe
    recipe = Recipe(**own | ({"batch_size": batch_size} if batch_size else {}))
    origin = workloads.locate({"mlp": "mnist", "gpt": "shakespeare"}.get(family, "cifar10"))
    sketch = workloads.sketch(origin, recipe, models.settled(model).get("context"))
    workload = sketch.workload.at_random(timing.BATCHES * recipe.batch_size)
    if name in SCRIPTS:
        return script(name, model, act, workload, recipe).stepper()
    return our_step(model, act if name == "ours" else "reglu" if "gated" in act else "relu", workload, recipe)


def our_step(model, act, workload, recipe):
    precision = devices.settle_precision("auto", [DEVICE])
    devices.keep_freed_memory()
    devices.set_up(DEVICE, precision, torch.get_num_threads())
    found = resolve(*names.split_options(act))
    trainer, left = Trainer(Setup(model, Factory(found.make, found.gated), workload, recipe, 0, DEVICE, precision)), []
    trainer.capture()
    if trainer.notes:
        print(f"{model} {act}: {trainer.notes}", file=sys.stderr)

    def call():
        left.extend(() if left else trainer.start(True, 0))
        trainer.step(True, left.pop())

    return call


def serve(pipe, make, arguments):
    call = make(*arguments)
    while calls := pipe.recv():
        devices.synchronize(DEVICE)
        began = time.perf_counter()
        for _ in range(calls):
            call()
        devices.synchronize(DEVICE)
        pipe.send((time.perf_counter() - began) / calls)
    rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    pipe.send(torch.cuda.max_memory_allocated() if CUDA else rss)


class Contender:
    """A process that is warming up, or waits for its turn."""

    def __init__(self, make, arguments):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, make, arguments)).start()
        theirs.close()
        self.pipe.send(3 if CUDA else 1)
        if not CUDA:  # steps share the machine's memory there
            self.wait()

    def wait(self):
        self.pipe.poll(None)

    def ask(self, calls):
        time.sleep(0.02)  # the last contender's threads spin for a while before they sleep
        self.pipe.send(calls)
        return self.pipe.recv()


def races(make, fields, rounds):
    """For each title's contenders and arguments: the median milliseconds, and the peak GB.

    On CUDA, all of them compile at once before any is timed.
    """

    def started():
        for title, (contenders, arguments) in fields.items():
            yield title, {name: Contender(make, (name, *arguments)) for name in contenders}

    times, peaks, all_started = {}, {}, list(started()) if CUDA else started()
    for _, contenders in all_started if CUDA else ():
        for each in contenders.values():
            each.wait()
    for title, contenders in all_started:
        times[title], peaks[title] = race(contenders, rounds)
        print(f"{title}:", times[title].round(2).to_dict(), file=sys.stderr)
    return pd.DataFrame(times).T, pd.DataFrame(peaks).T


def race(contenders, rounds):
    order, calls, samples = list(contenders), {}, {name: [] for name in contenders}
    for name, each in contenders.items():
        each.pipe.recv()
        calls[name] = max(1, round((0.1 if CUDA else 0.25) / each.ask(3 if CUDA else 1)))
    for round_ in range(rounds):
        for name in order[round_ % len(order) :] + order[: round_ % len(order)]:
            samples[name].append(1000 * contenders[name].ask(calls[name]))
    times = pd.Series({name: statistics.median(each) for name, each in samples.items()})
    return times, pd.Series({name: each.ask(0) / 1e9 for name, each in contenders.items()})


def script_epochs(name, model, source, epochs):
    ready, seconds = script(name, model, "mpish", workloads.load(workloads.locate(source), Recipe()), Recipe()), []
    for _ in range(epochs):
        began = time.perf_counter()
        ready.epoch()
        seconds.append(time.perf_counter() - began)
    return seconds


def whole_epochs(model, source, epochs=3):
    """Seconds for the whole process, and for an epoch after the first, evaluation included."""
    rows = {}
    for name in SCRIPTS:
        began = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            seconds = pool.submit(script_epochs, name, model, source, epochs).result()
        rows[name] = time.perf_counter() - began, statistics.median(seconds[1:])
    with tempfile.TemporaryDirectory() as out:
        flags = [
            f"--dataset={source}",
            f"--model={model}",
            "--act=mpish",
            "--seeds=1",
            f"--epochs={epochs}",
            f"--out={out}",
        ]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "mpishbench", "train", *flags], check=True, capture_output=True)
        rows["ours"] = time.perf_counter() - began, pd.read_csv(Path(out, "epochs.csv"))["seconds"][1:].median()
    return pd.DataFrame(rows, index=["process", "epoch"])


def ratios_of(table):
    ratios = table.drop(columns="ours").div(table["ours"], axis=0).add_suffix(" ÷ ours")
    if "relu" in table:
        ratios["ours ÷ relu"] = 1 / ratios.pop("relu ÷ ours")
    if len(paper := ratios[ratios.index.isin(PAPER)]) == len(PAPER):
        ratios.loc["geometric mean of five"] = paper.prod() ** (1 / len(PAPER))
    return ratios


def spread(values):
    return f"{values.median():.2f}" + f" ({values.min():.2f} to {values.max():.2f})" * (len(values) > 1)


def show(title, tables):
    """Medians over sets of processes, and the ratios within a set with their range."""
    medians = pd.concat(tables).groupby(level=0, sort=False).median()
    ratios = pd.concat(map(ratios_of, tables)).groupby(level=0, sort=False).agg(spread)
    print(f"\n{title}\n{medians.join(ratios, how='right').to_string(float_format='%.2f', na_rep='')}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--models", default=",".join([*PAPER, "mlp"]))
    parser.add_argument("--transformers", default="gpt,vit")
    parser.add_argument("--acts", default="mpish,mpish:gated=true,gelu", help="for the transformers")
    parser.add_argument("--batch-size", type=int, help="for the transformers")
    parser.add_argument("--scripts", default=",".join(SCRIPTS))
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--sets", type=int, default=1, help="of new processes, to show the spread between them")
    parser.add_argument("--dataset", default="fashion-sample", help="for whole epochs")
    parser.add_argument("--epoch-model", default="squeezenet", help="for whole epochs")
    options = parser.parse_args()
    print(devices.environment(DEVICE), f"{torch.get_num_threads()} threads")
    scripts, sets = options.scripts.split(","), range(options.sets)
    if "op" in options.parts:
        field = {"8.4M elements": (["ours", "relu", "F.mish", "typed", "typed, compiled"], ())}
        show("The activation alone, forward and backward (ms)", [races(op, field, options.rounds)[0] for _ in sets])
    fields = {}
    for model in options.models.split(",") if "step" in options.parts else ():
        # At 128, the plain script alone needs 20 GB for the two large ones.
        fields[model] = ["ours", "relu", *scripts], (model, "mpish", 64 if model in PAPER[:2] and not CUDA else 128)
    for model, act in itertools.product(options.transformers.split(","), options.acts.split(",")):
        if "transformers" in options.parts:
            fields[f"{model} {act}"] = ["ours", "relu", *scripts], (model, act, options.batch_size)
    if fields:
        times, peaks = zip(*(races(step, fields, options.rounds) for _ in sets), strict=True)
        show("A training step (ms)", times)
        show("Peak memory (GB)", peaks)
    if "epoch" in options.parts:
        tables = [whole_epochs(options.epoch_model, options.dataset) for _ in sets]
        show(f"{options.epoch_model}, three epochs (s)", tables)


if __name__ == "__main__":
    main()
