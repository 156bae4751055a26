"""The training loop that the peers share, with its clock and its count of tensor memory."""

import argparse
import math
import time
from collections.abc import Callable, Iterable
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from batches import Batch
from head import Head
from stored import Run
from torch import Tensor
from torch.profiler import ProfilerActivity, profile


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--run", type=Path, required=True, help="a relcache run: its settings, prior and scaling")
    options.add_argument("--cache", type=Path, required=True, help="the run's cache, for its annotations")
    options.add_argument("--device", default="cpu")
    options.add_argument("--batch-size", type=int, default=8)
    return options


def size_of(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


class Trainer:
    """AdamW with a warm-up and a cosine decay over `steps` steps."""

    def __init__(self, run: Run, steps: int, device: str) -> None:
        torch.manual_seed(0)
        self.head, self.device, settings = Head(run).to(device), device, run.settings["optimizer"]
        groups: list[dict[str, Any]] = [
            {"params": [], "lr": settings["classifier_rate"], "weight_decay": 0.05},
            {"params": [], "weight_decay": 0.0},
            {"params": [], "weight_decay": settings["weight_decay"]},
        ]
        for name, parameter in self.head.named_parameters():
            groups[0 if name.startswith("classifier") else 1 if name.endswith("bias") else 2]["params"].append(
                parameter
            )
        self.optimizer = torch.optim.AdamW(groups, settings["learning_rate"], fused=True)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer,
            lambda step: min((step + 1) / (settings["warmup"] * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2,
        )
        self.total_loss = torch.zeros((), device=device)

    def step(self, batch: Batch) -> None:
        loss = self.head.loss({key: tensor.to(self.device, non_blocking=True) for key, tensor in batch.items()})
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.schedule.step()
        self.total_loss += loss.detach()

    def clock(self) -> float:
        """The time, once the device has done all that it was given."""
        self.total_loss.item()
        return time.perf_counter()

    def peak_bytes(self, first_step: Callable[[], None], held: Iterable[Tensor]) -> int:
        """Takes the first step, and returns the most tensor memory in use, with the head and the tensors `held`."""
        if self.device != "cpu":
            first_step()
            return torch.cuda.max_memory_allocated(self.device)
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
            first_step()
        profiler: Any = recording.profiler
        events = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
        changes: list[int] = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
        return max(accumulate(changes)) + size_of([*held, *self.head.parameters(), *self.head.buffers()])
