"""Compile an activation, with the BatchNorm, the sum and the product around it, into one kernel each way.

The activation's own `forward` is traced, and so is autograd's derivative of it, so no formula is
written twice. Graphs go straight to Inductor, the code generator of `torch.compile`: with Dynamo out
of the way there is no limit on how many kernels exist.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mpishbench.fusion.closed_forms import ClosedForms
from mpishbench.fusion.compiler import Kernel, compile_kernel, compiling_seconds
from mpishbench.fusion.forms import Form
from mpishbench.fusion.maths import widen
from mpishbench.fusion.subject import Subject

__all__ = ["Operands", "Pair", "build", "compiling_seconds", "operand"]


@dataclass(frozen=True)
class Operands:
    """Which of an activation's tensors its kernels take, and which of those get a gradient."""

    indices: tuple[int, ...]
    trained: tuple[bool, ...]


@dataclass(frozen=True)
class Pair:
    """`forward` is `(x, [skip], [factor], [scale, shift], *operands) -> [y]`.

    `backward` takes `(grad, [mean], *the same)`. It returns the gradient dz of the activation's input, and that of
    the factor, both flipped; with a BatchNorm, each block's sums of dz and of dz·(x − mean); and the gradients of
    the trained operands.
    """

    form: Form
    operands: Operands
    forward: Kernel
    backward: Kernel


def operand(tensor: Tensor) -> Tensor:
    """A small tensor as a kernel takes it. The compiler would mistake a 0-d float64 for a Python number."""
    return tensor.detach().contiguous() if tensor.ndim else tensor.detach().view(1)


class _Graphs:
    """The functions that are traced into a site's kernels."""

    def __init__(self, subject: Subject, form: Form, operands: Operands) -> None:
        self.subject, self.form, self.operands = subject, form, operands

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        z, factor, values = self._unpack(inputs, backward=False)
        y = self._activate(z, factor, values)
        return [self.form.flip(y.to(self.form.dtype), backward=False)]

    def backward(self, grad: Tensor, *inputs: Tensor) -> list[Tensor]:
        form = self.form
        means, inputs = inputs[: form.norm], inputs[form.norm :]
        with torch.enable_grad():
            z, factor, values = self._unpack(inputs, backward=True)
            z = z.detach().requires_grad_()
            factor = None if factor is None else factor.detach().requires_grad_()
            values = [
                v.detach().requires_grad_(wanted) for v, wanted in zip(values, self.operands.trained, strict=True)
            ]
            y = self._activate(z, factor, values)
            large = [z] if factor is None else [z, factor]
            leaves = [*large, *(each for each in values if each.requires_grad)]
            grads = torch.autograd.grad(y, leaves, form.flip(grad, True).to(y.dtype), materialize_grads=True)
        dz, sums = grads[0], []
        if form.norm:
            sums = [dz.sum(2), (dz * (form.flip(inputs[0], True) - form.flip(means[0], True))).sum(2)]
        return [*(each.to(form.dtype) for each in grads[: len(large)]), *sums, *grads[len(large) :]]

    def _unpack(self, inputs: Sequence[Tensor], backward: bool) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        """The activation's input, the factor, and the operands in their own shapes."""
        form, rest = self.form, iter(inputs)
        form.promise_alignment(inputs[0])

        def take() -> Tensor:
            return form.flip(next(rest), backward)

        z = widen(take())
        skip = take() if form.skip else None
        factor = widen(take()) if form.factor else None
        if form.norm:
            z = z * take() + take()
        originals = [self.subject.tensors[index] for index in self.operands.indices]
        values = [each if like.ndim else each.view(()) for each, like in zip(rest, originals, strict=True)]
        return z if skip is None else z + skip, factor, values

    def _activate(self, z: Tensor, factor: Tensor | None, values: list[Tensor]) -> Tensor:
        z = z.clone()  # the activation may write into it
        wide = [widen(each) if each.is_floating_point() else each for each in values]
        stand_ins = dict(zip(self.operands.indices, wide, strict=True))
        with self.subject.holding(stand_ins), ClosedForms():
            y = self.subject(self.form.show(z))
        y = self.form.unshow(y, like=z)
        return y if factor is None else y * factor


def build(subject: Subject, form: Form, operands: Operands, meaning: str) -> Pair:
    """`meaning` must be equal only where the kernels would be."""
    graphs = _Graphs(subject, form, operands)
    example = [*form.large_examples(form.large), *form.channel_examples(2 * form.norm)]
    example += [operand(subject.tensors[index]).clone() for index in operands.indices]
    forward = compile_kernel(lambda *inputs: graphs.forward(*inputs), example, f"forward {meaning}")
    example = [*form.large_examples(1), *form.channel_examples(form.norm), *example]
    in_written_order = {"pick_loop_orders": False}
    backward = compile_kernel(
        lambda *inputs: graphs.backward(*inputs), example, f"backward {meaning}", in_written_order
    )
    return Pair(form, operands, forward, backward)
