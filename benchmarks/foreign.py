"""Time a step of libraries' networks with Mpish: ours, `fuse` in a user's own loop, and the scripts of peers.py.

    python benchmarks/foreign.py
    python benchmarks/foreign.py --models torchvision.models:resnet18 --size 224 --scripts plain

The scripts replace each activation module by hand. The user's loop is the tuned script with `swap` and `fuse` in place
of that and of torch.compile. Compiling for the tuned script takes most of the time.
"""

import argparse
import importlib
from functools import partial

import peers
import speed
import torch
from torch import nn

import mpishbench
from mpishbench.engine import device as devices
from mpishbench.engine import timing
from mpishbench.foreign import loading
from mpishbench.recipe import Recipe
from mpishbench.workloads.images import ImageWorkload, random_images

MODELS = "torchvision.models:mobilenet_v2,torchvision.models:densenet121,timm:efficientnet_b0"
CLASSES = 10


def as_published(model):
    library, _, name = model.partition(":")
    module = importlib.import_module(library)
    return (partial(module.create_model, name) if library == "timm" else getattr(module, name))(num_classes=CLASSES)


def by_hand(model):
    """This misses DenseNet's last activation, which is a function, and so leaves the scripts a little less to do."""
    net = as_published(model)
    for parent in list(net.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.ReLU | nn.ReLU6 | nn.SiLU):
                setattr(parent, name, peers.TypedMpish())
    return net


def own_loop(model, workload, recipe):
    example = torch.randn(2, *workload.data.shape).to(speed.DEVICE, memory_format=torch.channels_last)

    def swapped():
        return mpishbench.swap(as_published(model), "mpish", example.cpu(), quiet=True)

    script = peers.Script(True, swapped, None, workload, recipe, speed.DEVICE)
    with script.autocast():
        script.forward = mpishbench.fuse(script.net, example)
    return script.stepper()


def step(name, model, size, batch_size):
    recipe = Recipe(batch_size=batch_size)
    workload = ImageWorkload(random_images((3, size, size), CLASSES, timing.BATCHES * batch_size))
    if name == "ours":
        return speed.our_step(loading.resolve(model, {}, "images"), "mpish", workload, recipe)
    if name == "own loop":
        return own_loop(model, workload, recipe)
    mode = name.partition(" ")[2] or None
    return peers.Script(name != "plain", partial(by_hand, model), None, workload, recipe, speed.DEVICE, mode).stepper()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", default=MODELS)
    parser.add_argument("--scripts", default=",".join(speed.SCRIPTS))
    parser.add_argument("--size", type=int, default=224 if speed.CUDA else 96, help="of the images' sides")
    parser.add_argument("--batch-size", type=int, default=64 if speed.CUDA else 32)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print(devices.environment(speed.DEVICE), f"{torch.get_num_threads()} threads")
    contenders = ["ours", "own loop", *options.scripts.split(",")]
    fields = {model: (contenders, (model, options.size, options.batch_size)) for model in options.models.split(",")}
    table, peaks = speed.races(step, fields, options.rounds)
    table.loc["geometric mean"] = table.prod() ** (1 / len(table))
    speed.show(f"A training step on {options.batch_size} images of {options.size}×{options.size} (ms)", [table])
    speed.show("Peak memory (GB)", [peaks])


if __name__ == "__main__":
    main()
