"""From a function of tensors to a kernel, through Inductor, and a cache that spares later processes the tracing."""

import hashlib
import logging
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.fx import GraphModule

from mpishbench.fusion import cpu_code, cpu_maths, kept
from mpishbench.fusion.forms import FLAT_ROW

Kernel = Callable[..., Sequence[Tensor]]
type Options = Mapping[str, int]
aten = torch.ops.aten

_OPTIONS = {"compile_threads": 1, "cpp.dynamic_threads": True, "cpp.enable_floating_point_contract_flag": "fast"}

_cache_misses: list[float] = []


def compiling_seconds() -> float:
    """Time that this process spent on kernels that were not in the compiler's cache."""
    return sum(_cache_misses)


@cache
def _edition() -> str:
    """What generated code depends on, and Inductor's own cache leaves out: this package, and the width of a vector."""
    sources = [each.read_bytes() for each in sorted(Path(__file__).parent.iterdir()) if each.suffix in (".py", ".h")]
    platform = torch.__version__, torch.version.git_version, torch.backends.cpu.get_cpu_capability()
    return hashlib.sha256(repr((sources, platform)).encode()).hexdigest()


def compile_kernel(function: Kernel, example: list[Tensor], meaning: str, options: Options | None = None) -> Kernel:
    """`meaning` must be equal only for functions that compute the same. `options` are Inductor's."""
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    name = hashlib.sha256(f"{_edition()} {meaning}".encode()).hexdigest()
    path = Path(cache_dir(), "mpishbench", f"{name}.py")
    # It warns that there is no CUDA runtime while building code for the CPU.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)
    with warnings.catch_warnings(), torch.no_grad(), torch.autocast(example[0].device.type, enabled=False):
        warnings.simplefilter("ignore")
        with suppress(OSError, ImportError):
            return _load(path)
        kernel, sources = _generate(_trace(function, example), _OPTIONS | dict(options or {}))
        if not example[0].is_cpu:  # its source is not kept, as it needs the set-up that Inductor wraps it in
            kernel(*example)  # block sizes are tuned in the first call, and kept
            return kernel
        if len(sources) != 1 or "_constant" in sources[0]:  # constants are not in the source
            return kernel
        _keep(sources[0], path)
        return _load(path)


def _keep(source: str, path: Path) -> None:
    from torch._inductor.codecache import PyCodeCache, write_atomic

    with torch._inductor.config.patch(_OPTIONS):  # they set the flags that its C++ is built with
        loaded = PyCodeCache.load(source)
    write_atomic(str(path), kept.standalone(source, loaded), make_dirs=True, encode_utf_8=True)


def _load(path: Path) -> Kernel:
    call = kept.load(path)
    return lambda *inputs: call(list(inputs))


def _trace(function: Kernel, example: list[Tensor]) -> GraphModule:
    from torch._inductor.decomposition import select_decomp_table
    from torch.fx.experimental.proxy_tensor import make_fx

    table = dict(select_decomp_table())
    if example[0].is_cpu:
        table = cpu_maths.with_fast_forms(table)
    with torch._dynamo.config.patch(error_on_nested_fx_trace=False):  # trace through compiled functions
        graph = make_fx(function, table, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*example)
    _sum_rows_first(graph)
    return graph


def _sum_rows_first(graph: GraphModule) -> None:
    """Sum each block's rows, or each flat row, before the rest, so that every sum shares the loop that makes dz."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    for node in list(graph.graph.nodes):
        if node.target not in (aten.sum.default, aten.sum.dim_IntList):
            continue
        terms, shape = node.args[0], node.args[0].meta["val"].shape
        dims = node.args[1] if len(node.args) > 1 and node.args[1] else range(len(shape))
        with graph.graph.inserting_before(node):
            if len(shape) >= 3 and {0, 2} <= set(dims):
                node.update_arg(0, graph.graph.call_function(aten.sum.dim_IntList, (terms, [2], True)))
            elif len(shape) == 1 and statically_known_true(shape[0] % FLAT_ROW == 0):
                rows = graph.graph.call_function(aten.view.default, (terms, [-1, FLAT_ROW]))
                node.update_arg(0, graph.graph.call_function(aten.sum.dim_IntList, (rows, [1])))
    graph.recompile()


def _generate(graph: GraphModule, options: dict[str, Any]) -> tuple[Kernel, list[str]]:
    """The kernel, and the Python that Inductor wrote for it."""
    from torch._dynamo.utils import counters
    from torch._inductor.codegen.cpp import KernelGroup
    from torch._inductor.graph import GraphLowering

    inputs = [node.meta["val"] for node in graph.graph.nodes if node.op == "placeholder"]
    began, misses = time.perf_counter(), counters["inductor"]["fxgraph_cache_miss"]
    write_code = KernelGroup.codegen_group
    sources: list[str] = []
    with (
        mock.patch.object(KernelGroup, "codegen_group", lambda *args: cpu_code.tune(write_code(*args))),
        mock.patch.object(GraphLowering, "save_output_code", sources.append),
        torch.compiler.config.patch(cache_key_tag=_edition()),  # type: ignore[attr-defined]
    ):
        kernel = torch._inductor.compile(graph, inputs, options)
    if counters["inductor"]["fxgraph_cache_miss"] > misses:
        _cache_misses.append(time.perf_counter() - began)
    return kernel, sources
