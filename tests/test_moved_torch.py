"""On a torch whose private parts have moved, everything still runs, eagerly, and says so."""

import ast
import os
import re
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import mpishbench
from mpishbench import Mpish
from mpishbench.engine import linear
from mpishbench.fusion import planning, private, standalone
from mpishbench.fusion.site import Fused, Unfusable

MOVED = "private parts of torch that have moved"

# torch goes on using its own private parts, so they are hidden from mpishbench alone, in every process.
HIDE = """
import builtins
real = builtins.__import__

def hiding(name, globals=None, *rest, **options):
    if (globals or {}).get("__name__", "").startswith("mpishbench") and name.startswith("torch.") and "._" in name:
        raise ModuleNotFoundError(f"No module named {name!r}")
    return real(name, globals, *rest, **options)

builtins.__import__ = hiding
"""


def test_commands_run_eagerly_and_say_why(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(HIDE)
    (tmp_path / "my.py").write_text("def bent(x):\n    return x * x.sigmoid()\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    flags = "--preset quick --model mlp:depth=1:width=8 --act mpish,my.py:bent --device cpu --threads 1"
    for command in "train --seeds 1 --epochs 1 --set train_size=64", "timecost --level step --mode fused --rounds 10":
        words = [sys.executable, "-m", "mpishbench", *command.split(), *flags.split()]
        done = subprocess.run(words, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert MOVED in " ".join((done.stdout + done.stderr).split())
    results = mpishbench.load()
    assert [*results.runs["kernels"], *results.timecost["kernels"]] == ["eager"] * 4


def takes_other_arguments():
    pass


@pytest.mark.parametrize(
    "part, replacement",
    [
        ("torch._inductor.compile", takes_other_arguments),
        ("torch._inductor.codegen.cpp.KernelGroup.codegen_group", None),
        ("torch.fx.experimental.proxy_tensor.make_fx", takes_other_arguments),
        ("mpishbench.fusion.recording.tree_leaves", takes_other_arguments),
        ("mpishbench.fusion.recording.FakeTensorMode", takes_other_arguments),
    ],
)
def test_a_part_that_has_changed_is_not_blamed_on_the_activation(part, replacement, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(planning, "_findings", OrderedDict())
    monkeypatch.setattr(part, replacement)
    with pytest.raises(Unfusable, match=MOVED):
        Fused(nn.Softsign())(torch.ones(3))


def test_mpish_runs_eagerly_if_it_cannot_tell_whether_it_is_being_traced(monkeypatch):
    monkeypatch.setattr(standalone, "_warned", set())
    monkeypatch.delattr(torch._C._functorch, "is_legacy_batchedtensor")
    x = torch.randn(99_999)
    with pytest.warns(UserWarning, match=MOVED):
        assert torch.equal(Mpish(fused=True)(x), Mpish()(x))


def test_linear_layers_do_without_the_private_product(monkeypatch):
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", takes_other_arguments)
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(linear, "_is_faster", linear._is_faster.__wrapped__)
    layer, x = linear.Linear(3, 2), torch.randn(4, 3)
    assert_close(layer(x), x @ layer.weight.T + layer.bias)


def test_attention_does_without_the_private_gradient_of_softmax(monkeypatch):
    monkeypatch.delattr(torch, "_softmax_backward_data")
    x, grad = torch.randn(3, 5, requires_grad=True), torch.randn(3, 5)
    y = x.softmax(-1)
    assert_close(private.softmax_gradient(grad, y), torch.autograd.grad(y, x, grad)[0])


def test_only_fusion_names_a_private_part_of_torch():
    package, found = Path(mpishbench.__file__).parent, []
    for path in set(package.rglob("*.py")) - set(package.glob("fusion/*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            is_name = isinstance(node, ast.Attribute | ast.Import | ast.ImportFrom)
            if is_name and re.match(r"(from |import )?torch\b[\w. ,]*[. ]_[a-zA-Z]", ast.unparse(node)):
                found.append(f"{path.name}: {ast.unparse(node)}")
    assert found == []
