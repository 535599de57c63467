"""The private parts of torch that serve outside the making of kernels, each with its way out if it has moved.

The rest are reached only through `planning.py`, which `site.py` imports and calls behind one fallback.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from mpishbench.fusion.errors import moved


def is_intercepted(*tensors: Tensor) -> bool:
    """Whether a transform, a tracer or a dispatch mode expects to see each operator, and so would miss a kernel."""
    try:
        return (
            torch._C._are_functorch_transforms_active()
            or torch._C._len_torch_dispatch_stack() > 0
            or torch.jit.is_tracing()
            or any(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
        )
    except (AttributeError, TypeError) as error:
        raise moved(error) from error


def onednn_product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a·bᵀ + bias, if `has_onednn_product`."""
    return torch.ops.mkldnn._linear_pointwise(a, b, bias, "none", [], "")


def has_onednn_product() -> bool:
    a = torch.arange(6.0).view(2, 3)
    try:
        return torch.equal(onednn_product(a.T, a.T), a.T @ a)
    except AttributeError, RuntimeError, TypeError:
        return False


def softmax_gradient(grad: Tensor, softmax: Tensor) -> Tensor:
    """Of the input of a softmax over the last axis, from its output."""
    try:
        return torch._softmax_backward_data(grad, softmax, -1, softmax.dtype)
    except AttributeError, TypeError:
        return softmax * (grad - (grad * softmax).sum(-1, keepdim=True))


def forget_compiled_modules() -> None:
    """`torch.compile` caches modules by name, and would read an earlier execution's globals."""
    compiler = sys.modules.get("torch._dynamo.symbolic_convert")
    if clear := getattr(getattr(compiler, "_import_module", None), "cache_clear", None):
        clear()


def unregister(library: torch.library.Library) -> None:
    """Take a library's operators away now. Otherwise they go when it is collected."""
    if destroy := getattr(library, "_destroy", None):
        destroy()


def function_behind(node: Any) -> type | None:
    """The `torch.autograd.Function` that made a node of an autograd graph."""
    return getattr(node, "_forward_cls", None)


def allow_uncaptured_steps(optimizer: torch.optim.Optimizer) -> None:
    """A capturable optimizer warns when it steps outside a captured graph."""
    optimizer._warned_capturable_if_run_uncaptured = True
