import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from training import evaluate, factory, train, trainer_of

from mpishbench import models, workloads
from mpishbench.data.text import load
from mpishbench.engine import attention, network
from mpishbench.models.layers import Factory
from mpishbench.recipe import Recipe

CPU = torch.device("cpu")


def shakespeare(context=64, **sizes):
    return workloads.load(workloads.locate("shakespeare"), Recipe(**sizes), context)


def textbook_gpt(weights, tokens, act, heads=4):
    """A pre-norm decoder, written out, on a dict of weights."""

    def norm(x, name):
        return (x - x.mean(-1, keepdim=True)) / (x.var(-1, False, True) + 1e-5).sqrt() * weights[f"{name}.weight"]

    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    length = tokens.shape[1]
    x = weights["tokens.weight"][tokens] + weights["positions.weight"][:length]
    for block in sorted({name.rpartition(".attention_norm")[0] for name in weights} - {""}):
        qkv = linear(norm(x, f"{block}.attention_norm"), f"{block}.attention.qkv").chunk(3, -1)
        q, k, v = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in qkv)
        scores = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(torch.ones(length, length).triu(1).bool(), -math.inf)
        x = x + linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), f"{block}.attention.out")
        normed, feed = norm(x, f"{block}.feed_forward_norm"), f"{block}.feed_forward"
        hidden = linear(normed, f"{feed}.up")
        hidden = act(linear(normed, f"{feed}.gate")) * hidden if f"{feed}.gate.weight" in weights else act(hidden)
        x = x + linear(hidden, f"{feed}.down")
    return linear(norm(x, "transformer.norm"), "tokens")


@pytest.mark.parametrize(
    "model, act, function, optimizer",
    [
        ("gpt", "gelu", F.gelu, "adamw"),
        ("gpt:depth=2:width=48", "swiglu", F.silu, "adamw"),
        ("gpt:depth=2:width=48", "gelu", F.gelu, "muon"),
    ],
)
def test_the_first_steps_match_a_textbook_loop(model, act, function, optimizer):
    trainer = trainer_of(shakespeare(test_size=200), act, model, steps=6, warmup=2, optimizer=optimizer)
    weights = {name: each.detach().double().requires_grad_() for name, each in trainer.model.named_parameters()}
    hidden = [each for name, each in weights.items() if each.ndim == 2 and "blocks" in name and optimizer == "muon"]
    decayed = [each for each in weights.values() if each.ndim == 2 and not any(each is other for other in hidden)]
    groups = [{"params": decayed}, {"params": [each for each in weights.values() if each.ndim < 2], "weight_decay": 0}]
    optimizers = [torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=0.1)]
    if hidden:
        optimizers.append(torch.optim.Muon(hidden, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"))
    tolerance = 2e-3 if hidden else 1e-4  # Muon works in bfloat16
    cosine = [0.1 + 0.45 * (1 + math.cos(math.pi * step / 4)) for step in range(4)]
    for step, share in enumerate([0.5, 1, *cosine]):
        ours, windows = train(trainer, step, step + 1)["loss"], trainer.splits[True].plan[:12]
        loss = F.cross_entropy(textbook_gpt(weights, windows[:, :-1], function).flatten(0, 1), windows[:, 1:].flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(weights.values(), 1)
        for each in optimizers:
            for group in each.param_groups:
                group["lr"] = 0.001 * share
            each.step()
            each.zero_grad()
        assert ours == pytest.approx(loss.item(), rel=tolerance)
    text = torch.from_numpy(load("shakespeare", None, 200).test.at(np.arange(200))).long()
    parts = zip(text[:-1].split(64), text[1:].split(64), strict=True)
    total = sum(F.cross_entropy(textbook_gpt(weights, x[None], function)[0], y, reduction="sum") for x, y in parts)
    assert trainer.kernels == "fused" and evaluate(trainer)["loss"] == pytest.approx(total.item() / 199, rel=tolerance)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("act", ["mpish", "mpish:gated=true"])
def test_no_position_sees_a_later_one_or_another_window(act, fused):
    model = trainer_of(shakespeare(16), act, "gpt:depth=2:width=32:context=16", fused=fused).model
    tokens = torch.randint(65, (3, 16))
    for training in True, False:
        logits = model.train(training)(tokens)
        for position in 1, 7, 15:
            changed = tokens.clone()
            changed[:, position:], changed[2] = (tokens[:, position:] + 1) % 65, 0
            moved = model(changed)
            assert torch.equal(moved[:2, :position], logits[:2, :position])
            assert not torch.equal(moved[:2, position], logits[:2, position])


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("batch, positions, heads, size", [(3, 17, 2, 8), (1, 1, 1, 4), (2, 5, 1, 3), (2, 33, 2, 8)])
def test_quick_attention_matches_torchs_in_float64(causal, batch, positions, heads, size):
    layer = attention.Attention(heads * size, heads, causal, dropout=0, out_std=1)
    qkv, grad = 2 * torch.randn(batch, positions, 3, heads, size), torch.randn(batch, positions, heads, size)
    ours = layer.attend(qkv.requires_grad_())
    parts = qkv.double().permute(2, 0, 3, 1, 4)
    wanted = F.scaled_dot_product_attention(*parts, is_causal=causal).transpose(1, 2).float()
    assert_close(*([y, *torch.autograd.grad(y, qkv, grad)] for y in (ours, wanted)), rtol=1e-4, atol=1e-5)


def test_gpt_has_nanogpts_size_and_start():
    model = network.build("gpt", (65,), factory("gelu"), 0, CPU)
    assert models.parameter_count(model) == 804_096
    assert models.size("gpt", (65,)).weights == sum(each.numel() for each in model.parameters() if each.ndim == 2)
    for name, each in model.named_parameters():
        into_stream = name.endswith(("out.weight", "down.weight"))
        wanted = 0 if each.ndim == 1 else 0.02 / math.sqrt(8) if into_stream else 0.02
        assert each.std().item() == pytest.approx(wanted, rel=0.03), name


@pytest.mark.parametrize("name, dimensions", [("gpt", (65,)), ("gpt:width=20", (5,)), ("vit", ((3, 32, 32), 10))])
def test_a_gated_network_has_as_many_parameters_and_the_same_other_weights(name, dimensions):
    plain, gated = (network.build(name, dimensions, factory(each), 3, CPU) for each in ("swish", "swiglu"))
    assert models.parameter_count(gated) == pytest.approx(models.parameter_count(plain), rel=0.01)
    shared = {key: each for key, each in plain.state_dict().items() if ".feed_forward." not in key}
    assert_close({key: gated.state_dict()[key] for key in shared}, shared, rtol=0, atol=0)


def test_vit_sees_every_patch_and_learns(sample):
    trainer = trainer_of(sample, "gelu", "vit:depth=1:width=32", steps=150, batch_size=32, warmup=5, lr=0.005)
    assert trainer.model.positions.num_embeddings == 49
    train(trainer, 0, 150)
    assert evaluate(trainer)["accuracy"] > 35
    x = torch.randn(1, 1, 28, 28, requires_grad=True)
    assert torch.autograd.grad(trainer.model(x)[0, 0], x)[0].count_nonzero() == 28 * 28


class Sloped(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.slope = nn.Parameter(torch.linspace(0, 1, math.prod(shape)).view(shape))

    def forward(self, x):
        return x.relu() + self.slope * x.clamp(max=0)


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("rank", [2, 4])
def test_a_parameter_for_each_channel_lies_on_the_last_axis(rank, gated):
    act = Factory(lambda channels: Sloped((1, channels, 1, 1)[:rank]), gated, rank)
    trainer = trainer_of(shakespeare(8), act, "gpt:depth=1:width=24:context=8")
    weights = {name: each.detach().double().requires_grad_() for name, each in trainer.model.named_parameters()}
    name = next(each for each in weights if each.endswith("slope"))
    tokens = torch.randint(65, (5, 8))
    ours = trainer.model(tokens)
    wanted = textbook_gpt(weights, tokens, lambda x: torch.where(x > 0, x, weights[name].flatten() * x))
    slopes = [
        torch.autograd.grad(y.square().sum(), p)[0]
        for y, p in ((ours, trainer.model.get_parameter(name)), (wanted, weights[name]))
    ]
    assert trainer.kernels == "fused"
    assert_close([ours.double(), slopes[0].double()], [wanted, slopes[1]], rtol=1e-3, atol=1e-5)
