"""Users' own networks, in the engine and in each command."""

import functools
import importlib.util
from pathlib import Path

import pytest
import torch
from torch import nn
from training import epoch, evaluate, factory, train

import mpishbench
from mpishbench import InputError, names, workloads
from mpishbench.engine import checkpoint, linear, network
from mpishbench.engine.probe import Probe
from mpishbench.engine.step import Setup, Trainer
from mpishbench.foreign import examining, loading
from mpishbench.launch import entrants, plan
from mpishbench.launch.jobs import Hardware, Note
from mpishbench.models.layers import Factory
from mpishbench.recipe import Recipe
from mpishbench.records import Run, now
from mpishbench.settings import make_grid
from mpishbench.workloads.images import ImageWorkload, random_images

CPU = torch.device("cpu")
GREY = (1, 8, 8), 3
SMALL = {"dataset": "fashion-sample", "train_size": 48, "test_size": 24, "image_size": 8, "batch_size": 16}
FLAGS = "--dataset fashion-sample --batch-size 16 --set train_size=48,test_size=24,image_size=8 --device cpu"
NETS = """
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self, num_classes, depth=1, width=4):
        super().__init__()
        self.first, self.norm, self.relu = nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True)
        self.rest = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(depth))
        self.hidden, self.drop, self.out = nn.Linear(width * 64, 6), nn.Dropout(0.25), nn.Linear(6, num_classes)
    def forward(self, x):
        x = self.relu(self.norm(self.first(x)))
        for layer in self.rest:
            x = self.relu(layer(x))
        return self.out(self.drop(F.relu(self.hidden(x.view(len(x), -1)))))

class Choosy(Net):
    def forward(self, x):
        return super().forward(x) * (2 if type(self.first) is nn.Conv2d else 1)

class Counting(Net):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls

CALLS = []

class Listing(Net):
    def forward(self, x):
        CALLS.append(1)
        return super().forward(x) / len(CALLS)

class Strided(Net):
    def forward(self, x):
        x = self.relu(self.first(x))
        return self.out(self.hidden(x.as_strided((len(x), 256), (256, 1))))

class Last(nn.Module):
    def __init__(self, num_classes, last="none"):
        super().__init__()
        self.net, self.last = Net(num_classes), last
    def forward(self, x):
        y = self.net(x)
        return {"pair": (y, None), "softmax": y.softmax(1), "mapping": {"logits": y}}[self.last]

def given(num_classes, act, in_chans=3):
    return nn.Sequential(
        nn.Conv2d(in_chans, 4, 3), act(4), nn.Conv2d(4, 5, 3), nn.ELU(), nn.Conv2d(5, 6, 3), act(inplace=True),
        nn.Flatten(), nn.LazyLinear(7), act, nn.Linear(7, num_classes),
    )

def mixed(num_classes):
    hidden = nn.LazyLinear(5), nn.PReLU(5), nn.Linear(5, 5), nn.ELU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(5, num_classes))

def fixed():
    return Net(7)

def needy(num_classes, width):
    return Net(num_classes, width=width)

def straight(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))

ready = Net(10)

class Text(nn.Module):
    def __init__(self, vocab_size, context=8, ahead=0, norm=False):
        super().__init__()
        self.tokens, self.mix, self.out = nn.Embedding(vocab_size, 6), nn.Conv1d(6, 6, 3), nn.Linear(6, vocab_size)
        self.ahead, self.norm = ahead, nn.BatchNorm1d(6) if norm else nn.Identity()
        nn.init.zeros_(self.out.weight)
    def forward(self, tokens):
        x = F.pad(self.tokens(tokens).transpose(1, 2), (2 - self.ahead, self.ahead))
        return self.out(F.gelu(self.norm(self.mix(x))).transpose(1, 2))

def sideways(x):
    return x.relu() + (x.roll(-1, 3) if x.ndim == 4 else 0)
"""
GPT2 = """
import transformers
def gpt2(vocab_size, context=8):
    sizes = dict(n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=vocab_size, n_positions=context, **sizes))
"""
DENSENET = "torchvision.models:DenseNet:growth_rate=4:block_config=[1,1,1,1]:num_init_features=4"


@pytest.fixture(autouse=True)
def files(isolated):
    Path("my.py").write_text(NETS)
    Path("hf.py").write_text(GPT2)
    Path("words.txt").write_text("the quick brown fox jumps over the lazy dog. " * 20)


def resolved(text, medium="images"):
    return loading.resolve(*names.split_options(text), medium)


def factory_of(act):
    return Factory(None, is_own=True) if act == "own" else factory(act)


def trainer_of(text, act, dimensions=GREY, **settings):
    recipe, foreign = Recipe(batch_size=8, **settings), resolved(text, "text" if "gpt" in text else "images")
    if foreign.context:
        workload = workloads.load(workloads.locate("words.txt"), recipe, foreign.context)
    else:
        workload = ImageWorkload(random_images(*dimensions, 24))
    return Trainer(Setup(foreign, factory_of(act), workload, recipe))


def planned(planner=plan.plan, command="train", **fields):
    said = []
    data = {"dataset": "words.txt"} if fields.pop("text", False) else SMALL
    found = planner(make_grid((data | fields).items(), command=command), Hardware(("cpu",), ""), None, said.append)
    return found, [each.text for each in said if isinstance(each, Note)]


def as_written(name, *arguments):
    definitions = {}
    exec(NETS, definitions)
    torch.manual_seed(0)
    return definitions[name](*arguments)


@pytest.mark.parametrize(("act", "fused"), [("relu", True), ("own", True), ("own", False)])
def test_a_network_trains_as_its_authors_own_loop_would(act, fused):
    trainer = trainer_of("my.py:Net", act, optimizer="sgd", lr=0.1, fused=fused)
    reference = as_written("Net", 3)
    reference.drop.p = trainer.model.network.drop.p = 0
    optimizer = torch.optim.SGD(reference.parameters(), 0.1)
    for size in trainer.start(True, 0):
        x, y = trainer.splits[True].take(size)
        optimizer.zero_grad()
        nn.functional.cross_entropy(reference(x.repeat(1, 3, 1, 1).contiguous()), y).backward()
        optimizer.step()
    epoch(trainer)
    torch.testing.assert_close(trainer.model.network.state_dict(), reference.state_dict())
    assert trainer.kernels == ("fused" if fused else "eager")
    assert trainer.model.network.first.weight.is_contiguous(memory_format=torch.channels_last)
    assert isinstance(trainer.model.network.hidden, linear.Linear) == fused


def test_a_network_that_looks_at_its_layers_classes_keeps_torchs():
    fast, plain = (trainer_of("my.py:Choosy", "relu", fused=fused) for fused in (True, False))
    assert epoch(fast) == pytest.approx(epoch(plain), rel=1e-4) and fast.kernels == "fused"
    assert fast.notes == ["keeps torch's own layers, because with the faster ones it gives other outputs"]


def test_a_network_that_depends_on_its_memory_layout_keeps_it():
    model = network.build(resolved("my.py:Strided"), GREY, factory("relu"), 0, CPU)
    reference, x = as_written("Strided", 3), torch.randn(4, 8, 8, 1).permute(0, 3, 1, 2)
    torch.testing.assert_close(model(x), reference(x.repeat(1, 3, 1, 1).contiguous()))
    assert "keeps the default memory layout" in model.notes[-1]


def test_a_factory_marks_the_sites_and_other_activations_stay():
    trainer = trainer_of("my.py:given", "acon_c")
    assert [next(each.parameters()).numel() for each in trainer.activations] == [4, 6, 7]
    assert isinstance(trainer.model.network[3], nn.ELU)
    assert (trainer.kernels, trainer.model.repeats_grey) == ("fused", False)


def test_each_activation_starts_from_the_same_weights():
    plain, drawn = (
        network.build(resolved("my.py:Net"), GREY, Factory(make), 3, CPU).state_dict()
        for make in (lambda channels: nn.ReLU(), lambda channels: nn.PReLU(channels, torch.rand(()).item()))
    )
    assert all(torch.equal(each, drawn[key]) for key, each in plain.items())


@pytest.mark.parametrize(
    ("model", "act"),
    [
        ("my.py:Net", "mpish"),
        ("my.py:mixed", "own"),
        (DENSENET, "mpish"),
        ("timm:test_efficientnet", "mpish"),
        ("hf.py:gpt2", "mpish"),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_run_is_fused_probed_and_resumed_exactly(model, act):
    dimensions = GREY if "my.py" in model else ((1, 32, 32), 3)
    whole, stopped, resumed = (trainer_of(model, act, dimensions, steps=6) for _ in range(3))
    train(whole, 0, 3)
    train(whole, 3, 6)
    probe = Probe(stopped, factory_of(act))
    train(stopped, 0, 3)
    reading = probe.read(1)
    evaluate(stopped)
    assert len(reading.dead) == len(stopped.activations)
    assert all(each >= 0 for each in reading.gradient_norm) and all(each > 0 for each in reading.input_std)
    assert not stopped.has_hidden_state()

    run = Run(spec=planned(model="mlp", act="relu")[0][0].spec, started=now())
    checkpoint.save(Path("saved.pt"), stopped, run, checkpoint.Position(3))
    checkpoint.Checkpoint.read(Path("saved.pt")).restore(resumed, run)
    train(resumed, 3, 6)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert (whole.kernels, whole.notes) == ("fused", [])


@pytest.mark.parametrize("model", ["my.py:Counting", "my.py:Listing"])
def test_a_network_with_state_outside_its_state_dict_is_noticed(model):
    trainer = trainer_of(model, "relu", fused=False)
    assert not trainer.has_hidden_state()
    epoch(trainer)
    assert trainer.has_hidden_state()


def test_chance_drawn_on_the_host_is_noticed():
    x = torch.ones(4, 3)
    assert network.draws_on_the_host(nn.Dropout(), x, "float32")
    assert not network.draws_on_the_host(nn.Linear(3, 3), x, "float32")


@pytest.mark.parametrize(
    "view", [lambda x: x[:, 0], lambda x: x[:1, 0].expand(5, 4), lambda x: x[0, 0], lambda x: x[:0]]
)
def test_fast_linear_layers_take_any_input(view):
    fast, plain = linear.Linear(4, 3), nn.Linear(4, 3)
    plain.load_state_dict(fast.state_dict())
    x = torch.randn(5, 2, 4, requires_grad=True)
    ours, theirs = (torch.autograd.grad(each(view(x)).sum(), [x, *each.parameters()]) for each in (fast, plain))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "my.py:fixed"}, "returns the shape 2×7, and the data needs 2×10.*called num_classes"),
        ({"model": "my.py:Last:last=pair"}, "returns a tuple"),
        ({"model": "my.py:Last:last=softmax"}, "returns probabilities"),
        ({"model": "my.py:needy"}, "needs the argument width"),
        ({"model": "my.py:Net:widht=3"}, "did you mean width"),
        ({"model": "my.py:Net:num_classes=3"}, "comes from the data"),
        ({"model": "my.py:Net", "image_size": 9}, r"images of 1×9×9 .*my.py, line 16: .*shapes cannot be multiplied"),
        ({"model": "my.py:straight"}, "nothing to swap"),
        ({"model": "my.py:ready"}, "is an instance"),
        ({"model": nn.Linear(2, 2)}, "is an instance"),
        ({"model": "my.py:Nett"}, "did you mean Net"),
        ({"model": "gone.py:Net"}, "no such file"),
        ({"model": "my.py"}, "write file.py:Name"),
        ({"model": "torchvision.models:resnet18:zero=1"}, "unexpected keyword argument 'zero'"),
        ({"model": "timm:resnet18x"}, "did you mean resnet18"),
        ({"model": "my.py:given", "layers": "1:2"}, "no depth to sweep"),
        ({"model": "my.py:Net:depth=2", "layers": "1:2"}, "a sweep sets the depth"),
        ({"model": "my.py:Net", "act": "swiglu"}, "gated block.*--model vit or gpt"),
        ({"model": "my.py:given", "act": "own"}, "no activation of its own"),
        ({"model": "mlp", "act": "own"}, "a network of yours"),
        ({"model": "my.py:Text"}, "holds images, and my.py:Text reads text"),
        ({"model": "my.py:Net", "text": True}, "holds text, and my.py:Net reads images"),
        ({"model": "my.py:Text:ahead=1", "text": True}, "would read the answer"),
        ({"model": "my.py:Text:norm=true", "text": True}, "in training.*would read the answer"),
        ({"model": "my.py:Text", "act": "my.py:sideways", "text": True}, "with my.py:sideways.*would read the answer"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_bad_input_is_refused_by_the_plan(fields, cause):
    with pytest.raises(InputError, match=cause):
        planned(**{"act": "relu"} | fields)


def test_a_missing_extra_comes_with_its_command(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "timm" else find(name, *rest))
    with pytest.raises(InputError, match="pip install timm"):
        resolved("timm:resnet18")


def test_the_plan_says_what_it_found_and_goes_by_the_source():
    def first(model):
        jobs, said = planned(model=model, act="relu")
        return jobs[0].spec, said

    spec, said = first("my.py:Net:width=4:depth=2")
    assert (spec.model, spec.depth) == ("my.py:Net", 2)
    assert {"my.py:Net:depth=2: its sites are 4 × relu."} < set(said)
    assert "my.py:Net:depth=2 gets grey images repeated to three channels" in said
    assert first("my.py:Last:last=mapping")[0].model == "my.py:Last:last=mapping"
    Path("elsewhere").mkdir()
    Path("elsewhere/my.py").write_text(NETS)
    Path("elsewhere/p.yaml").write_text("model: my.py:Net:depth=2")
    Path("my.py").write_text(NETS.replace("0.25", "0.5"))
    edited, moved = first("my.py:Net:depth=2")[0], first(make_grid([], "elsewhere/p.yaml").model)[0]
    assert moved.id == spec.id
    assert edited.key == spec.key and edited.id != spec.id and edited.cell != spec.cell


def test_a_librarys_version_is_part_of_the_digest(monkeypatch):
    before = resolved(DENSENET).digest
    monkeypatch.setattr("mpishbench.objects.releases.versions", lambda path: {"torchvision==99"})
    assert resolved(DENSENET).digest != before


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"model": "my.py:Net"}, ["relu", "gelu", "swish"]),
        ({"model": "my.py:given"}, ["relu", "gelu", "swish"]),
        ({"model": "my.py:mixed"}, ["own", "relu", "gelu", "swish"]),
        ({"model": "hf.py:gpt2", "text": True}, ["gelu:approximate=tanh", "gelu", "relu2"]),
    ],
)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_judges_baselines_are_its_own_activation_and_the_usual_ones(fields, expected):
    (cell,) = planned(entrants.plan, "judge", **fields)[0].study.cells
    assert [cell.entrants[each].act for each in cell.baselines] == expected


def test_a_causal_network_passes():
    examining.require_causal(resolved("my.py:Text", "text"), (9,), factory("mpish"), "it")
    jobs, _ = planned(model="my.py:Text:context=5", act="gelu", text=True)
    assert (jobs[0].spec.model, jobs[0].spec.recipe.optimizer) == ("my.py:Text:context=5", "adamw")


def test_the_commands_take_a_network_and_keep_to_its_current_version(command):
    sweep = f"depth-sweep --model my.py:Net --layers 1:2 --act own,tanh --seeds 2 --epochs 1 {FLAGS} --set fused=false"
    trained = command(sweep, "--keep-weights")
    assert trained.status == 0, trained.err
    assert trained.err.count("depth=1 gets grey images repeated") == 1
    results = mpishbench.load()
    assert set(results.runs.status) == {"done"} and set(results.runs.depth) == {1, 2}
    (source,) = Path("results/sources").glob("*/my.py")
    assert source.read_text() == NETS

    (run,) = [
        each for each in results.records.runs if (each.spec.act, each.spec.depth, each.spec.seed) == ("own", 2, 1)
    ]
    data = workloads.load(workloads.locate("fashion-sample"), run.spec.recipe).data
    x, y = torch.from_numpy(data.x_test).permute(0, 3, 1, 2), torch.from_numpy(data.y_test)
    loaded = mpishbench.load_network(model="my.py:Net:depth=2", act="own", seed=1)
    assert nn.functional.cross_entropy(loaded(x), y).item() == pytest.approx(run.history.test_loss[-1], 1e-5)
    as_written("Net", 10, 2).load_state_dict(torch.load(next(Path("results/runs").glob(f"*{run.spec.id}/weights.pt"))))
    with pytest.raises(InputError, match="never run from a results folder"):
        mpishbench.load_network(act="own", seed=1, depth=2)

    Path("my.py").write_text(NETS.replace("0.25", "0.5"))
    with pytest.raises(InputError, match="has changed since"):
        mpishbench.load_network(model="my.py:Net", act="own", seed=1, depth=2)
    assert "0 of 8 runs are done" in command(sweep, "--dry-run").out
    assert command(sweep.replace("1:2", "1")).status == 0
    assert mpishbench.load().hidden_runs == 8
    assert len(mpishbench.compare(model="folder/my.py:Net")) == 1
    assert set(mpishbench.compare(all_versions=True).setting.str.partition("=")[0]) == {"network"}
    assert command("report").status == 0
    assert "nn.Dropout(0.5)" in Path("results/report.html").read_text()

    timed = command(f"timecost --model my.py:Net --act own,tanh --mode eager --level step {FLAGS}")
    assert timed.status == 0, timed.err
    assert list(mpishbench.load().timecost.subject) == ["my.py:Net:depth=1"] * 2
    refused = command(f"train --model my.py:fixed --out other {FLAGS}")
    assert (refused.status, Path("other").exists()) == (2, False)


def test_a_class_from_memory_is_judged_and_loads_back():
    definitions = {"__name__": "__main__"}
    exec(NETS.replace("Net", "ConvNet"), definitions)
    net = definitions["ConvNet"]
    fields = {"epochs": 1, "fused": False, "quiet": True, "jobs": 1, "device": "cpu", "keep_weights": True}
    results = mpishbench.judge(
        model=net, act="tanh", baseline="own", tune={"lr": [0.01]}, max_seeds=2, **SMALL | fields
    )
    assert results.verdicts[["model", "baseline"]].values.tolist() == [["__main__:ConvNet", "own"]]
    assert len(mpishbench.compare(results, model=net)) == 1
    assert {each.model_digest for call in results.records.timings for each in call.entries} == {
        results.records.runs[0].spec.model_digest
    }
    assert isinstance(mpishbench.load_network(model=net, act="tanh", seed=0).network.network, net)
    (job,), _ = planned(model=functools.partial(net, width=2), act="relu")
    assert job.spec.model == "ConvNet(width=2)"
