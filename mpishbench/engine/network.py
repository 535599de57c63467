"""Building a network for a run: seeded weights, the device's layout, and the fast path where it holds."""

import itertools
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mpishbench import models
from mpishbench.activations.registry import learned
from mpishbench.engine.attention import Attention
from mpishbench.engine.convolution import Conv2d
from mpishbench.engine.linear import Linear
from mpishbench.errors import describe
from mpishbench.foreign import adapting
from mpishbench.foreign.adapting import Adapted
from mpishbench.foreign.loading import Blueprint, Foreign
from mpishbench.fusion.site import Fused, Unfusable, eager
from mpishbench.models import transformer
from mpishbench.models.layers import Dropout, Factory, Site, sites
from mpishbench.surgery import fusing, tracing
from mpishbench.surgery.rehearsal import undone

FAST_LAYERS: dict[type[nn.Module], type[nn.Module]] = {
    nn.Linear: Linear,
    nn.Conv2d: Conv2d,
    transformer.Attention: Attention,
}


def seed_all(seed: int) -> None:
    """A user's activation may draw from any of these."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def build(
    blueprint: Blueprint,
    dimensions: models.Dimensions,
    act: Factory,
    seed: int,
    device: torch.device,
    layout: torch.memory_format = torch.channels_last,
) -> nn.Module:
    count = itertools.count(1)

    def own_stream(channels: int) -> nn.Module:
        # An activation that starts at random must not shift the weights that come after it.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed * 100_003 + next(count) + 2**31)
            return act(channels)

    seed_all(seed)
    seeded_apart = replace(act, make=own_stream)
    if isinstance(blueprint, Foreign):
        return adapting.build(blueprint, dimensions, seeded_apart, device, layout)
    model = models.build(blueprint, dimensions, seeded_apart).to(device)
    for layer in own_layers(model):
        if type(layer) is nn.Conv2d:
            layer.to(memory_format=layout)  # type: ignore[call-overload]
    return model


def activations(model: nn.Module) -> list[nn.Module]:
    """That of each site, from the input on."""
    return [site.act for site in (tracing.sites(model) if isinstance(model, Adapted) else sites(model))]


def own_layers(model: nn.Module) -> list[nn.Module]:
    """The network's modules, without those inside its activations."""
    inside = {each for act in activations(model) for each in act.modules()}
    return [each for each in model.modules() if each not in inside]


def autocast(device: torch.device, precision: str) -> torch.autocast:
    # A captured graph would go on reading a cached copy of the weights.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


class _FastLayers:
    """Gives a network's layers their faster classes, until `undo`."""

    def __init__(self, model: nn.Module) -> None:
        self.plain_kinds = {each: type(each) for each in own_layers(model) if type(each) in FAST_LAYERS}
        for layer, kind in self.plain_kinds.items():
            layer.__class__ = FAST_LAYERS[kind]

    def undo(self) -> None:
        for layer, kind in self.plain_kinds.items():
            layer.__class__ = kind


class FastPath:
    """Fuses every site of a network, or none. All compiling happens here, and the network's state is kept."""

    def __init__(self, model: nn.Module, example: Tensor, precision: str) -> None:
        self.refusal: str | None = None  # why the network runs eagerly, if it does
        self.notes: list[str] = []
        self.sites = sites(model)
        self.layers = _FastLayers(model)
        kernels = [Fused(site.act, site.norm) for site in self.sites]
        for site, fused in zip(self.sites, kernels, strict=True):
            site.fast = fused
        try:
            _rehearse(model, example, precision)
        except Unfusable as reason:
            self._give_up(reason)
        else:
            for site, fused in zip(self.sites, kernels, strict=True):
                site.fast = partial(self._call, site, fused)

    def _call(self, site: Site, fused: Fused, x: Tensor, skip: Tensor | None, factor: Tensor | None) -> Tensor:
        """An activation may change as it trains, in a way that no kernel can follow."""
        try:
            return fused(x, skip, factor)
        except Unfusable as reason:
            self._give_up(reason)
            return site(x, skip, factor)

    def _give_up(self, reason: Unfusable) -> None:
        """From here on, the network is the very one that `fused=false` gives."""
        self.refusal = str(reason)
        for site in self.sites:
            site.fast = None
        self.layers.undo()


class ForeignFastPath:
    """Fuses a user's network as `mpishbench.fuse` does, where a site that can't be fused leaves the others so."""

    def __init__(self, model: Adapted, example: Tensor, precision: str) -> None:
        self.model = model
        self.notes: list[str] = []
        with autocast(example.device, precision):
            fusing.fuse_sites(model.network, model.prepare(example))
        if self.refusal is None and example.is_cpu and precision == "float32":
            self._try_fast_layers(example)

    def _try_fast_layers(self, example: Tensor) -> None:
        """Its author's code may look at a layer's class, or use it in a way that only torch's own allows."""
        wanted = self._outputs(example)
        layers = _FastLayers(self.model)
        try:
            gaps = [(a - b).norm() > 1e-3 * b.norm() for a, b in zip(self._outputs(example), wanted, strict=True)]
            fault = "gives other outputs" if any(gaps) else None
        except Exception as error:
            fault = f"fails ({describe(error)})"
        if fault:
            self.notes.append(f"keeps torch's own layers, because with the faster ones it {fault}")
            layers.undo()

    def _outputs(self, example: Tensor) -> list[Tensor]:
        with undone(self.model):
            return [self.model.train(training)(example).detach() for training in (False, True)]

    @property
    def refusal(self) -> str | None:
        return fusing.refusal(self.model)


def fast_path(model: nn.Module, example: Tensor, precision: str) -> FastPath | ForeignFastPath:
    if isinstance(model, Adapted):
        return ForeignFastPath(model, example, precision)
    return FastPath(model, example, precision)


def quicken_dropout(model: Adapted) -> None:
    """Give it the built-in networks' dropout. Do so last, as surgery would take its mask for a gate's other factor."""
    for layer in own_layers(model):
        if type(layer) is nn.Dropout and not layer.inplace and layer.p < 1:
            layer.__class__ = Dropout


def draws_on_the_host(model: nn.Module, example: Tensor, precision: str) -> bool:
    """Whether a pass takes chance from a generator that a captured graph would not ask again."""

    def states() -> tuple[object, ...]:
        return torch.get_rng_state().tolist(), random.getstate(), pickle.dumps(np.random.get_state())

    before = states()
    _rehearse(model, example, precision)
    return states() != before


def _rehearse(model: nn.Module, example: Tensor, precision: str) -> None:
    with keeping_buffers(model), torch.no_grad(), autocast(example.device, precision):
        for training in True, False:
            model.train(training)(example.clone())


@contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Put running statistics back afterwards; in place, as a captured graph holds their addresses."""
    buffers = [each.clone() for each in model.buffers()]
    try:
        yield
    finally:
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(before)


@contextmanager
def standing_in(model: nn.Module, functions: Sequence[Callable[[Tensor], Tensor]]) -> Iterator[None]:
    """Run the network eagerly, with a function in place of each site's activation."""
    with (_at_foreign_sites if isinstance(model, Adapted) else _at_built_in_sites)(model, functions):
        yield


@contextmanager
def _at_foreign_sites(model: nn.Module, functions: Sequence[Callable[[Tensor], Tensor]]) -> Iterator[None]:
    found = tracing.sites(model)
    try:
        for site, function in zip(found, functions, strict=True):
            site.stand_in = function
        with fusing.eagerly(model):
            yield
    finally:
        for site in found:
            site.stand_in = None


@contextmanager
def _at_built_in_sites(model: nn.Module, functions: Sequence[Callable[[Tensor], Tensor]]) -> Iterator[None]:
    before = {site: site.fast for site in sites(model)}
    try:
        for site, function in zip(before, functions, strict=True):
            site.fast = partial(eager, function, site.norm)
        yield
    finally:
        for site, fast in before.items():
            site.fast = fast


def unwrapped(model: nn.Module) -> nn.Module:
    """The module whose `state_dict` has the keys that the network's author gave it."""
    return model.network if isinstance(model, Adapted) else model


def learned_by_site(model: nn.Module) -> dict[str, list[float]]:
    values = [learned(act) for act in activations(model)]
    return {name: [each.get(name, float("nan")) for each in values] for name in values[0]}
