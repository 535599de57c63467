"""Layers that take another road on a CPU, whichever this processor would choose."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from training import epoch, trainer_of

from mpishbench.engine import convolution, linear
from mpishbench.fusion import winograd


@pytest.fixture(autouse=True)
def every_road(monkeypatch):
    monkeypatch.setattr(convolution, "_products_are_faster", lambda: True)
    monkeypatch.setattr(linear, "_is_faster", linear.has_onednn_product)


def images(*shape):
    return torch.randn(shape).to(memory_format=torch.channels_last)


def compare(layer, x, grad_of=torch.randn_like):
    """Hold it to torch's own layer in float64, and return the name of its output's maker."""
    reference = copy.deepcopy(layer).double()
    reference.__class__ = type(layer).__base__
    y = layer(x.requires_grad_())
    wanted, grad = reference(x.double()), grad_of(y)
    found = [
        [out, *torch.autograd.grad(out, [x, *each.parameters()], grad.to(out.dtype))]
        for each, out in ((layer, y), (reference, wanted))
    ]
    for ours, theirs in zip(*found, strict=True):
        assert ours.shape == theirs.shape and (ours - theirs).abs().max() <= 2e-5 * theirs.abs().max()
    assert y.is_contiguous() == wanted.is_contiguous()
    return y.grad_fn.name()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shape, outputs, bias",
    [
        ((19, 64, 32, 32), 64, False),
        ((33, 131, 4, 4), 133, True),
        ((1, 33, 4, 128), 37, True),
        ((7, 64, 20, 4), 64, True),
    ],
)
def test_winograds_convolution_matches_torchs(shape, outputs, bias, threads):
    torch.set_num_threads(threads)
    assert "_Convolve" in compare(convolution.Conv2d(shape[1], outputs, 3, padding=1, bias=bias), images(*shape))


@pytest.mark.parametrize(
    "grad_of",
    [lambda y: torch.randn(y.shape), lambda y: torch.ones(()).expand_as(y), lambda y: images(4, 96, 16, 16)[:, 32:]],
    ids=["channels first", "of a sum", "of a concatenation"],
)
def test_it_takes_a_gradient_in_any_layout(grad_of):
    assert "_Convolve" in compare(convolution.Conv2d(64, 64, 3, padding=1), images(4, 64, 16, 16), grad_of)


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}], ids=str
)
def test_other_convolutions_are_torchs(options):
    layer = convolution.Conv2d(64, 64, 3, **{"padding": 1} | options)
    assert "_Convolve" not in compare(layer, images(4, 64, 16, 16))


@pytest.mark.parametrize("x", [images(4, 64, 16, 18), torch.randn(4, 64, 16, 16), torch.randn(64, 32, 32)])
def test_so_are_other_inputs(x):
    assert "_Convolve" not in compare(convolution.Conv2d(64, 64, 3, padding=1), x)


def test_and_all_of_them_where_the_kernels_cannot_be_made(monkeypatch):
    monkeypatch.setattr(convolution, "_has_kernels", convolution._has_kernels.__wrapped__)
    monkeypatch.setattr(winograd, "transforms", lambda: 1 / 0)
    assert "_Convolve" not in compare(convolution.Conv2d(64, 64, 3, padding=1), images(4, 64, 16, 16))


@pytest.mark.parametrize("size, stride, padding", [(3, 1, 1), (3, 2, 1), ((3, 5), 1, (1, 2)), (3, 1, "same")])
@pytest.mark.parametrize("sides", [(2, 2), (5, 2), (1, 1)])
def test_a_depthwise_filter_wider_than_its_image_matches_torchs(size, stride, padding, sides):
    compare(convolution.Conv2d(24, 24, size, stride, padding, groups=24), images(6, 24, *sides))


@pytest.mark.parametrize("stride, bias", [(1, False), (2, True), ((1, 3), True)])
def test_a_wide_pointwise_convolution_matches_torchs(stride, bias):
    assert "Convolution" not in compare(convolution.Conv2d(256, 300, 1, stride, bias=bias), images(3, 256, 5, 8))


@pytest.mark.parametrize("size", [1, 3])
def test_the_next_layer_may_overwrite_the_output(size):
    layer, x = convolution.Conv2d(256, 256, size, padding=size // 2), images(8, 256, 8, 8).requires_grad_()
    outputs = layer(x), F.conv2d(x, layer.weight, layer.bias, padding=size // 2)
    assert_close(*(torch.autograd.grad(y.sigmoid_().sum(), x) for y in outputs), rtol=1e-4, atol=1e-5)


def in_autocast(call):
    with torch.autocast("cpu"):
        return call()


USES = {
    "by keyword": lambda layer, x: layer(input=x),
    "second derivative": lambda layer, x: x * torch.autograd.grad(layer(x).sum(), x, create_graph=True)[0],
    "vmap": lambda layer, x: torch.vmap(layer)(torch.stack([x, x.flip(3)])),
    "func.grad": lambda layer, x: torch.func.grad(lambda x: layer(x).square().sum())(x),
    "autocast": lambda layer, x: in_autocast(lambda: layer(x)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind, sizes", [(convolution.Conv2d, (64, 64, 3, 1, 1)), (linear.Linear, (16, 16))])
def test_unusual_uses_give_torchs_gradients(use, kind, sizes):
    layer, x, found = kind(*sizes), images(4, 64, 16, 16).requires_grad_(), []
    for layer.__class__ in kind, kind.__base__:
        found.append(torch.autograd.grad(USES[use](layer, x).float().square().mean(), [x, layer.weight]))
    for ours, theirs in zip(*found, strict=True):
        assert (ours - theirs).norm() <= 1e-4 * theirs.norm()


def test_a_backward_pass_under_autocast_stays_in_float32():
    layer, x = convolution.Conv2d(64, 64, 3, padding=1), images(4, 64, 16, 16)
    first, second = (layer(x).square().sum() for _ in range(2))
    assert_close(
        in_autocast(lambda: torch.autograd.grad(first, layer.weight)), torch.autograd.grad(second, layer.weight)
    )


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    "name, value", [("stride", 1), ("stride", (2,)), ("padding", 1), ("weight", nn.Parameter(images(256, 256, 2, 2)))]
)
def test_a_layer_that_was_edited_after_it_was_made_matches_torchs(size, name, value):
    layer = convolution.Conv2d(256, 256, size, padding=size // 2)
    setattr(layer, name, value)
    compare(layer, images(8, 256, 8, 8))


def test_a_network_trains_with_it_as_it_does_without(sample, monkeypatch):
    def trained(is_used):
        monkeypatch.setattr(convolution, "_products_are_faster", lambda: is_used)
        trainer = trainer_of(sample.cut(160, 16, 16), "swish", "seresnet18", batch_size=16, optimizer="sgd", lr=0.01)
        return epoch(trainer)["loss"], nn.utils.parameters_to_vector(p.contiguous() for p in trainer.model.parameters())

    ours, plain = trained(True), trained(False)
    assert_close(ours, plain, rtol=1e-4, atol=1e-5)
    assert not torch.equal(ours[1], plain[1])


@pytest.mark.parametrize("shape, bias", [((37, 24), True), ((3, 5, 24), False)])
def test_onednns_linear_layer_matches_torchs(shape, bias):
    compare(linear.Linear(24, 19, bias), torch.randn(shape))
