"""Real libraries' networks, from small configurations, with no download."""

import pytest
import timm
import torch
import torchvision
import transformers
from surgery_nets import Slopes, assert_trains_alike, logits, of_kind, with_copy

from mpishbench import Mpish, swap
from mpishbench.surgery.fusing import fuse_sites, refusal
from mpishbench.surgery.swapping import own_activations
from mpishbench.surgery.tracing import sites

# A package that transformers imports on first use is deprecated in part on Python 3.15.
pytestmark = pytest.mark.filterwarnings("ignore:type .* has multiple Py_tp_:DeprecationWarning")
IMAGES = torch.randn(4, 3, 48, 48, generator=torch.Generator().manual_seed(1))
TOKENS = torch.arange(16).view(2, 8)


def resnet():
    return torchvision.models.resnet18(num_classes=3)


def densenet(**options):
    return torchvision.models.DenseNet(4, (2, 2), 8, num_classes=3, **options)


def efficientnet():
    return timm.create_model("test_efficientnet", num_classes=3)


def gpt2():
    sizes = {"vocab_size": 16, "n_positions": 8, "n_embd": 8, "n_layer": 2, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


# Each with its input, its own activation, its sites, and how many of them follow a BatchNorm, and a sum too.
NETWORKS = [
    (resnet, IMAGES, "relu", 17, 17, 8),
    (densenet, IMAGES, "relu", 11, 11, 0),
    (efficientnet, IMAGES, "swish", 11, 9, 0),
    (gpt2, TOKENS, "gelu:approximate=tanh", 2, 0, 0),
]
each_network = pytest.mark.parametrize(
    ("make", "x", "own", "count", "norms", "sums"), NETWORKS, ids=[each[0].__name__ for each in NETWORKS]
)


@each_network
def test_swap(make, x, own, count, norms, sums):
    net, before = with_copy(make())
    assert [each.builtin for each in own_activations(net, x)] == [own] * count
    swap(net, own, x)
    for training in True, False:
        outputs = []
        for each in net, before:
            torch.manual_seed(0)
            outputs.append(logits(each.train(training)(x)))
        torch.testing.assert_close(*outputs)

    swap(net, Slopes, x)
    logits(net.train()(x)).square().sum().backward()
    assert [each.slope.grad is not None for each in of_kind(net, Slopes)] == [True] * count
    added = net.load_state_dict(before.state_dict(), strict=False)
    assert not added.unexpected_keys and len(added.missing_keys) == count


@each_network
def test_fuse(make, x, own, count, norms, sums):
    net, before = with_copy(make().double())  # in float32, a ReLU near zero flips with the rounding
    x = x.double() if x.is_floating_point() else x
    fused = fuse_sites(net, x).sites
    assert (len(fused), sum(bool(each.norm) for each in fused)) == (count, norms)
    assert sum(each.has_sum for each in fused) == sums
    assert list(net.state_dict()) == list(before.state_dict())
    assert_trains_alike(net, before, x, tolerance=1e-6)
    assert refusal(net) is None


def test_a_memory_efficient_densenet_swapped_and_fused():
    net, before = with_copy(swap(densenet(memory_efficient=True), "mpish", IMAGES))
    fuse_sites(net, IMAGES)
    assert_trains_alike(net, before, IMAGES)
    assert refusal(net) is None and len(of_kind(net, Mpish)) == 11


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_gpt2_generates_and_checkpoints_after_a_swap():
    net, before = with_copy(swap(gpt2(), "mpish", {"input_ids": TOKENS}))
    assert [(each.channels, each.axis) for each in sites(net)] == [(32, -1)] * 2
    net.gradient_checkpointing_enable()
    assert_trains_alike(net, before, TOKENS)
    assert net.generate(TOKENS[:, 1:3], min_new_tokens=3, max_new_tokens=3, pad_token_id=0).shape == (2, 5)
