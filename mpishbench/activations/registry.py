"""From a name and options to a factory that makes a new activation for each site."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mpishbench import names
from mpishbench.activations import user
from mpishbench.activations.builtin import ACTIVATIONS, ALIASES
from mpishbench.errors import InputError, describe

CHANNELS = ("channels", "num_channels", "n_channels", "in_channels", "num_features", "in_features")
# These also mean other things, so they get the channel count only when they have no default.
CHANNELS_IF_REQUIRED = ("num_parameters", "features", "dim", "size", "width", "planes", "c", "c1", "n")


class Function(nn.Module):
    """A plain function of a tensor, as a module."""

    def __init__(self, function: Callable[..., Tensor], options: Mapping[str, Any]) -> None:
        super().__init__()
        self.function, self.options = function, dict(options)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, **self.options)


@dataclass(frozen=True)
class Activation:
    """Call it with a site's channel count to get that site's own module."""

    name: str  # with the options that differ from their defaults, and without folders
    label: str  # as it was typed, in our spelling
    make: Callable[[int], nn.Module]
    digest: str = ""
    root: Path | None = None  # set for a user's code

    def __call__(self, channels: int) -> nn.Module:
        return self.make(channels)


def _wants_channels(parameter: inspect.Parameter) -> bool:
    required = parameter.default is parameter.empty
    return parameter.name in CHANNELS or (required and parameter.name in CHANNELS_IF_REQUIRED)


def builtin_options(name: str) -> dict[str, inspect.Parameter]:
    known = names.parameters(ACTIVATIONS[name])
    return {key: each for key, each in known.items() if key != "fused" and not _wants_channels(each)}


def resolve(name: str, options: Mapping[str, Any]) -> Activation:
    target: Any
    if name.endswith(".py") or (":" in name and names.fold(name.partition(":")[0]) not in _FOLDED):
        loaded = user.load(name)
        target, name, digest, root = loaded.target, loaded.name, loaded.digest, loaded.root
        if isinstance(target, type) and issubclass(target, torch.autograd.Function):
            target = target.apply
        is_function = not isinstance(target, type)
        offered = known = names.parameters(target, skip=is_function)
    else:
        if ":" in name:
            raise InputError(f"activation {name}: an option is written :key=value")
        name = names.lookup(name, [*ACTIVATIONS, *ALIASES], "activation")
        name = ALIASES.get(name, name)
        target, digest, root, is_function = ACTIVATIONS[name], "", None, False
        offered, known = builtin_options(name), names.parameters(target)
    bound = names.bind(name, offered, options)
    typed = {names.lookup(key, offered, "option"): value for key, value in options.items()}
    sized = [key for key, each in known.items() if _wants_channels(each) and key not in typed]
    for key, each in known.items():
        if each.default is each.empty and key not in (*bound, *sized):
            raise InputError(f"{name} needs the option {key}: write {name}:{key}=VALUE")

    def make(channels: int) -> nn.Module:
        arguments = bound | dict.fromkeys(sized, channels)
        module = Function(target, arguments) if is_function else target(**arguments)
        if not isinstance(module, nn.Module):
            raise TypeError("the class must derive from torch.nn.Module")
        return module

    if isinstance(target, nn.Module):
        raise InputError(f"{name} is an instance; name its class, so that each site gets its own")
    try:
        with torch.random.fork_rng(devices=[]):
            make(8)
    except Exception as error:
        raise InputError(f"{name}: {describe(error, root).removeprefix('ValueError: ')}") from None
    return Activation(names.join_options(name, bound), names.join_options(name, typed), make, digest, root)


_FOLDED = {names.fold(name) for name in (*ACTIVATIONS, *ALIASES)}


def learned(module: nn.Module) -> dict[str, float]:
    """What to record of one site: its `learned()` values, or else the mean of each parameter."""
    report = getattr(module, "learned", None)
    values = report() if callable(report) else dict(module.named_parameters())
    return {name: torch.as_tensor(value).detach().float().mean().item() for name, value in values.items()}
