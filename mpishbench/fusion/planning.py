"""Deciding whether a call can be fused, and with which kernels. Each finding is kept for calls that are like it."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch._inductor.exc import CppCompileError, InvalidCxxCompiler, TritonMissing

from mpishbench.fusion import kernels, proof
from mpishbench.fusion.errors import Failed, Unfusable, moved
from mpishbench.fusion.forms import Form
from mpishbench.fusion.kernels import Operands, Pair
from mpishbench.fusion.recording import Recording, record
from mpishbench.fusion.saving import saving_plainly
from mpishbench.fusion.subject import Subject, lock

aten = torch.ops.aten

# Alone, each of these only moves memory, and torch's own kernel is as fast as ours.
MEMORY_BOUND = {aten.relu, aten.relu_, aten.leaky_relu, aten.leaky_relu_, aten.hardtanh, aten.clamp_min}
MOST_FINDINGS = 4096

_findings: OrderedDict[Hashable, Any] = OrderedDict()


@dataclass(frozen=True)
class Call:
    """All that a site's call shows to its activation, other than values."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    form: Form  # with flat tensors
    backward: bool
    on_cuda: bool

    def make_input(self) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.form.dtype, device=self.form.device)


def plan(subject: Subject, call: Call) -> Pair | None:
    """The kernels for a call, or None where torch's own is as fast. It raises `Unfusable` if there are none."""
    with lock:
        try:
            return _findings_for(subject, call)
        except Failed:
            _check_torch(call)
            raise


def _findings_for(subject: Subject, call: Call) -> Pair | None:
    return _remember((subject.identity, call), lambda: _examine(subject, call))


def _check_torch(call: Call) -> None:
    """If even one of torch's own activations fails, the fault is not the author's."""
    try:
        _findings_for(Subject(nn.SiLU()), call)
    except Failed as failure:
        raise moved(failure.cause) from failure


def _remember[T](key: Hashable, find: Callable[[], T]) -> T:
    if key not in _findings:
        try:
            _findings[key] = find()
        except Unfusable as refusal:
            _findings[key] = copy(refusal)  # without the traceback, which holds the activation
    _findings.move_to_end(key)
    found = _findings[key]
    while len(_findings) > MOST_FINDINGS:
        _findings.popitem(last=False)
    if isinstance(found, Unfusable):
        raise copy(found)
    return found


@contextmanager
def _apart_from_the_caller(device: torch.device) -> Iterator[None]:
    with (
        warnings.catch_warnings(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        saving_plainly(),
    ):
        warnings.simplefilter("ignore")
        yield


def _examine(subject: Subject, call: Call) -> Pair | None:
    _check_reach(subject)
    with _apart_from_the_caller(call.form.device):
        actual = record(subject, call.make_input, call.backward)
        form, forward, backward = _matching_form(subject, call, actual)
        is_alone = form.large == 1 and not form.norm
        if is_alone and len(forward.operators) == 1 and forward.operators[0] in MEMORY_BOUND:
            return None
        indices = tuple(sorted(forward.used | backward.used))
        operands = Operands(indices, tuple(map(backward.trains, indices)))
        kinds = tuple((subject.tensors[index].shape, subject.tensors[index].dtype) for index in indices)
        meaning = repr((forward.steps, backward.steps, form, operands, kinds))
        pair = _remember(meaning, lambda: _build(subject, form, operands, meaning))
        _remember((subject.identity, form, len(call.shape)), lambda: _prove(pair, subject, len(call.shape)))
    return pair


def _check_reach(subject: Subject) -> None:
    if subject.snapshot.hooked:
        raise Unfusable("it has hooks, which a kernel would not run; move their code into `forward`")
    for each in subject.snapshot.irreversible:
        if isinstance(each, torch.jit.ScriptModule):
            raise Unfusable("it holds a scripted module, whose state can't be seen; hold the module unscripted")
        raise Unfusable(f"it holds a `{type(each).__name__}` object, whose state a kernel would not follow")


def _forms(subject: Subject, call: Call, actual: Recording) -> list[Form]:
    """The forms that might suit a call, the fastest first."""
    ndim = len(call.shape)
    if ndim < 2:
        return [call.form]
    forms = []
    if all(subject.tensors[index].numel() == 1 for index in actual.used):
        forms.append(replace(call.form, ndim=max(ndim, 3)) if call.form.norm else call.form)
    forms.append(replace(call.form, ndim=max(ndim, 3), channels=call.shape[1]))
    if ndim == 2:
        forms.append(replace(call.form, ndim=2, channels=call.shape[1]))
    return [each.suited_to(call.shape, call.on_cuda) for each in forms]


def _matching_form(subject: Subject, call: Call, actual: Recording) -> tuple[Form, Recording, Recording]:
    """The first form in whose views the activation does the arithmetic that it does in the call."""
    for form in _forms(subject, call, actual):
        try:
            forward, backward = (_record_in_kernel(subject, form, way) for way in (False, True))
        except Unfusable:
            continue
        if forward.value != backward.value:
            raise Unfusable("it computes something else under `no_grad`; use one formula with and without gradients")
        if actual.value == forward.value and (not call.backward or actual.gradients == backward.gradients):
            return form, forward, backward
    if not call.backward:  # the fault may lie in code that runs only with gradients, and have a better name
        record(subject, call.make_input, backward=True)
    raise Unfusable(
        "what it computes depends on its input's size, layout or dtype, and a kernel sees a reshaped float32 view; "
        "let it depend on the channel count at most"
    )


def _record_in_kernel(subject: Subject, form: Form, backward: bool) -> Recording:
    def make_input() -> Tensor:
        x = torch.empty(form.traced_shape, dtype=torch.promote_types(form.dtype, torch.float32), device=form.device)
        return form.show(form.flip(x, backward)).detach()

    view = replace(form, norm=False, skip=False, factor=False)
    return _remember(
        (subject.identity, view, "backward" if backward else "forward"), lambda: record(subject, make_input, backward)
    )


def _build(subject: Subject, form: Form, operands: Operands, meaning: str) -> Pair:
    try:
        return kernels.build(subject, form, operands, meaning)
    except ImportError:
        raise  # torch's private parts have moved
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        if isinstance(cause, InvalidCxxCompiler | CppCompileError):
            raise Unfusable("fusion needs a working C++ compiler; install g++, or name one in CXX", cause) from error
        if isinstance(cause, TritonMissing):
            raise Unfusable("fusion on a GPU needs Triton; install it", cause) from error
        sentence = "torch can't compile it; try writing it with plain element-wise operators"
        raise Failed(sentence, cause) from error


def _prove(pair: Pair, subject: Subject, ndim: int) -> None:
    sentence = "compiled, it gives other values than it does eagerly; each output should depend on its own input alone"
    try:
        agreed = proof.agrees(pair, subject, ndim)
    except Exception as error:
        raise Failed("it fails on the small inputs that kernels are checked on; let it take any size", error) from error
    if not agreed:
        raise Unfusable(sentence)
