"""The networks. Each takes the images' shape, the class count and a factory of activations."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from mpishbench import names
from mpishbench.errors import InputError
from mpishbench.models.convnet import convnet
from mpishbench.models.densenet import densenet121
from mpishbench.models.layers import Factory, Shape
from mpishbench.models.mlp import mlp
from mpishbench.models.mobilenet import mobilenet
from mpishbench.models.resnet import resnet50
from mpishbench.models.seresnet import seresnet18
from mpishbench.models.squeezenet import squeezenet

MODELS: dict[str, Callable[..., nn.Module]] = {
    "resnet50": resnet50,
    "densenet121": densenet121,
    "mobilenet": mobilenet,
    "squeezenet": squeezenet,
    "seresnet18": seresnet18,
    "mlp": mlp,
    "convnet": convnet,
}


def options_of(name: str) -> dict[str, inspect.Parameter]:
    return names.parameters(MODELS[name], skip=3)


def _parse(text: str) -> tuple[str, dict[str, Any]]:
    name, options = names.split_options(text)
    name = names.lookup(name, MODELS, "model")
    return name, names.bind(name, options_of(name), options)


def resolve(text: str, layers: tuple[int, ...] = ()) -> list[tuple[str, int | None]]:
    """The canonical name of a model with each depth asked for. Depth is kept apart, to be swept."""
    name, options = _parse(text)
    if "depth" not in options_of(name):
        if layers:
            raise InputError(f"{name} has no depth to sweep; a sweep over layers needs --model mlp")
        return [(names.join_options(name, options), None)]
    if layers and "depth" in map(names.fold, names.split_options(text)[1]):
        raise InputError(f"{text}: a sweep sets the depth, so leave it out here, and use --layers")
    depth = options.pop("depth", options_of(name)["depth"].default)
    return [(names.join_options(name, options), each) for each in layers or (depth,)]


def settled(text: str) -> dict[str, Any]:
    """Every option of a model, with the defaults filled in."""
    name, options = _parse(text)
    return {key: each.default for key, each in options_of(name).items()} | options


def build(text: str, shape: Shape, classes: int, act: Factory) -> nn.Module:
    name, options = _parse(text)
    return MODELS[name](shape, classes, act, **options)


def parameter_count(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def site_ranks(name: str) -> tuple[int, ...]:
    """The dimensions that a model's activations meet: 4 after a convolution, 2 after a linear layer."""
    return {"mlp": (2,), "seresnet18": (4, 2)}.get(name, (4,))
