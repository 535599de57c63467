"""The training step and the evaluation step. Neither takes a value from the host or gives one to it."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mpishbench.engine import graph, network
from mpishbench.engine.optimizer import Optimizer
from mpishbench.engine.timeline import Stretch, Timeline
from mpishbench.foreign.adapting import Adapted
from mpishbench.foreign.loading import Blueprint
from mpishbench.foreign.state import network_state
from mpishbench.fusion.state import python_state
from mpishbench.models.layers import Factory
from mpishbench.recipe import Recipe
from mpishbench.records import Kernels, StepKind
from mpishbench.workloads.base import Workload


@dataclass(frozen=True)
class Setup:
    """Everything that a trainer is made from."""

    model: Blueprint
    act: Factory
    workload: Workload
    recipe: Recipe
    seed: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    precision: str = "float32"
    layout: torch.memory_format = torch.channels_last
    notes: tuple[str, ...] = ()


class Trainer:
    """A network with its data and optimizer. Training, timing and estimating all call `step`."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.device, recipe = setup, setup.device, setup.recipe
        self.splits = {training: setup.workload.split(training, recipe, self.device) for training in (True, False)}
        self.timeline = Timeline(recipe, self.splits[True].batches, self.splits[True].most_laid_out)
        dimensions = setup.workload.dimensions
        self.model = network.build(setup.model, dimensions, setup.act, setup.seed, self.device, setup.layout)
        self.activations = nn.ModuleList(network.activations(self.model))
        self.python_state_at_start = self._python_state()
        self.fast_path = None
        if recipe.fused:
            self.fast_path = network.fast_path(self.model, self.splits[True].take(2)[0], setup.precision)
        if isinstance(self.model, Adapted):
            network.quicken_dropout(self.model)
            self.python_state_at_start = self._python_state()  # with the classes that its layers now have
        self.optimizer = Optimizer(self.model, recipe, self.device)
        self.lr = self.optimizer.lr
        self.replays: dict[tuple[bool, int], Callable[[], None]] = {}
        self.not_captured: str | None = None

    @property
    def kernels(self) -> Kernels:
        return "fused" if self.fast_path and not self.fast_path.refusal else "eager"

    @property
    def step_kind(self) -> StepKind:
        return "captured" if self.replays else "ordinary"

    @property
    def notes(self) -> list[str]:
        """Each fallback that was taken, with its cause."""
        notes = [*self.setup.notes, *(self.fast_path.notes if self.fast_path else ())]
        if self.fast_path and self.fast_path.refusal:
            notes.append(f"runs eagerly, because {self.fast_path.refusal}")
        if self.not_captured:
            notes.append(f"uses the ordinary step, because {self.not_captured}")
        return notes

    def has_hidden_state(self) -> bool:
        """Has a user's code changed in a way that neither a `state_dict` nor a captured graph would hold?"""
        return self._python_state() != self.python_state_at_start

    def _python_state(self) -> Hashable:
        return python_state(self.activations), network_state(self.model) if isinstance(self.model, Adapted) else None

    @property
    def keeper(self) -> str:
        """What may have hidden state."""
        return "network" if isinstance(self.model, Adapted) else "activation"

    def start(self, training: bool, epoch: int) -> list[int]:
        """Get ready for the first batches of a pass, and return their sizes."""
        split = self.splits[training]
        self.lr.fill_(self.timeline.rate(epoch * self.timeline.epoch_steps))
        return self._start(training, Stretch(epoch, 0, min(split.batches, split.most_laid_out)))

    def _start(self, training: bool, stretch: Stretch) -> list[int]:
        """All chance is seeded by the stretch, so a checkpoint needs no generator's state."""
        split, place = self.splits[training], (self.setup.seed, stretch.epoch, training)
        self.model.train(training)
        if self.replays and self.has_hidden_state():
            self.replays, self.not_captured = {}, f"its {self.keeper} changed after the step was captured"
        split.lay_out(self.setup.seed, stretch.epoch, stretch.first, stretch.count)
        network.seed_all(hash((*place, stretch.first) if stretch.first else place) % 2**32)
        return [split.size(index) for index in range(stretch.first, stretch.first + stretch.count)]

    def train(self, step: int, stop: int) -> Iterator[int]:
        """Take the stretch that begins at `step` and ends by `stop`. Yields the steps done after each."""
        for index, size in enumerate(self._start(True, self.timeline.stretch(step, stop)), step):
            self.lr.fill_(self.timeline.rate(index))
            self.step(True, size)
            yield index + 1

    def evaluate(self, number: int) -> Iterator[int]:
        """Make a run's `number`-th pass over the test split. Yields the batches done after each."""
        split = self.splits[False]
        for first in range(0, split.batches, split.most_laid_out):
            stretch = Stretch(number, first, min(split.most_laid_out, split.batches - first))
            for index, size in enumerate(self._start(False, stretch), first):
                self.step(False, size)
                yield index + 1

    def step(self, training: bool, size: int) -> None:
        if replay := self.replays.get((training, size)):
            replay()
        else:
            self.ordinary_step(training, size)

    def loss(self, training: bool, size: int) -> Tensor:
        """The forward pass over the next batch."""
        split = self.splits[training]
        inputs, targets = split.take(size)
        with torch.set_grad_enabled(training), self.autocast():
            return split.loss(self.model(self.in_layout(inputs)), targets)

    def autocast(self) -> torch.autocast:
        return network.autocast(self.device, self.setup.precision)

    def in_layout(self, inputs: Tensor) -> Tensor:
        return inputs.contiguous() if self.setup.layout == torch.contiguous_format else inputs

    def ordinary_step(self, training: bool, size: int) -> None:
        loss = self.loss(training, size)
        if training:
            loss.backward()
            self.optimizer.step()

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes. The optimizer's come last, as they appear only on first use."""
        counters = [each for split in self.splits.values() for each in (split.cursor, *split.tally.values())]
        return [*self.model.parameters(), *self.model.buffers(), *counters, *self.optimizer.moments()]

    def capture(self, recorder: graph.Recorder | None = None, evaluation: bool = True) -> None:
        """On CUDA, make each full-sized step one graph replay. The short last batch stays ordinary."""
        if recorder or graph.applies(self.device, self.kernels):
            try:
                self._require_device_chance()
                self.replays = graph.capture(self, recorder or graph.CudaRecorder(self.device), evaluation)
            except graph.NotCaptured as reason:
                self.not_captured = str(reason)

    def _require_device_chance(self) -> None:
        """A network that skips layers at random could pass the proof of its graph by luck."""
        if isinstance(self.model, Adapted) and self.device.type != "cpu":
            example = self.splits[True].take(self.start(True, 0)[0])[0]
            if network.draws_on_the_host(self.model, example, self.setup.precision):
                raise graph.NotCaptured("its network draws random numbers on the CPU")
