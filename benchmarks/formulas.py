"""Time formulas as a user would type them beside the built-in activations, each fused with a BatchNorm, both ways.

    python benchmarks/formulas.py

They take turns in one process, and each figure is the median of its ratios to ReLU within a round.
"""

import time

import pandas as pd
import peers
import torch
from torch import nn
from torch.nn import functional as F

from mpishbench.activations.registry import resolve
from mpishbench.engine import device as devices
from mpishbench.fusion.site import Fused

DEVICE = devices.choose(None)[0]
SHAPE, ROUNDS = (128, 128, 16, 16), 51
BUILT_IN = "relu", "swish", "gelu", "mish", "mpish", "elu", "softplus", "xielu", "snake"


class Typed(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.p = formula, nn.Parameter(torch.tensor(1.3))

    def forward(self, x):
        return self.formula(x, self.p)


TYPED = {
    "Mish, typed": Typed(lambda x, p: x * torch.tanh(F.softplus(x))),
    "Mpish, typed": peers.TypedMpish(),
    "x·ln(1 + sigmoid(x))": Typed(lambda x, p: x * torch.log(1 + torch.sigmoid(x))),
    "a trained power": Typed(lambda x, p: (x.relu() + 1e-6) ** p),
}


def timer(act, x, grad):
    site, leaves = Fused(act.to(DEVICE), nn.BatchNorm2d(SHAPE[1], device=DEVICE)), [x, *act.parameters()]

    def seconds():
        began = time.perf_counter()
        torch.autograd.grad(site(x), leaves, grad, allow_unused=True)
        devices.synchronize(DEVICE)
        return time.perf_counter() - began

    seconds()
    return seconds


def main():
    devices.keep_freed_memory()
    print(devices.environment(DEVICE), f"{torch.get_num_threads()} threads")
    x, grad = (torch.randn(SHAPE, device=DEVICE).contiguous(memory_format=torch.channels_last) for _ in range(2))
    acts = {name: resolve(name, {}).make(SHAPE[1]) for name in BUILT_IN} | TYPED
    timers = {name: timer(act, x.requires_grad_(), grad) for name, act in acts.items()}
    rounds = pd.DataFrame({name: each() for name, each in timers.items()} for _ in range(ROUNDS))
    print(f"ReLU takes {1000 * rounds['relu'].median():.1f} ms")
    print(rounds.div(rounds["relu"], axis=0).median().to_string(float_format="%.2f"))


if __name__ == "__main__":
    main()
