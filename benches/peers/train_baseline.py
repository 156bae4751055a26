"""Repeats in PyTorch what `relcache measure record` wrote of a run of one of the field's heads.

With --check, it prints how far its logits, losses, gradients and optimiser are from relcache's, which needs a run
without dropout. Otherwise it trains for the recorded epoch, from batches ready in memory, and prints its speed.
"""

import argparse
import json
import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from baselines import HEADS
from baselines.head import Baseline, stored_name
from baselines.layers import RunningMeans
from baselines.motifs import CausalMotifs
from recorded import Reader, Step
from safetensors.torch import load_file
from stored import Run, read
from torch import Tensor


class Optimizer:
    """The head's AdamW or SGD and the classifier's AdamW, with relcache's schedules."""

    def __init__(self, head: Baseline, settings: Any, groups: dict[str, str], steps: int) -> None:
        weights = defaultdict(list)
        for name, weight in head.named_parameters():
            weights[groups[stored_name(name)]].append(weight)

        def warm(step: int) -> float:
            return float(min((step + 1) / (settings["warmup"] * steps), 1))

        def cosine(step: int) -> float:
            return warm(step) * (1 + math.cos(math.pi * step / steps)) / 2

        def two_drops(step: int) -> float:
            return (1 + 2 * warm(step)) / 3 * 0.1 ** ((step / steps >= 2 / 3) + (step / steps >= 8 / 9))

        is_sgd, rate = settings["kind"] == "sgd", settings["learning_rate"]
        own = [
            {"params": weights["Weights"], "weight_decay": settings["weight_decay"]},
            {"params": weights["Biases"], "weight_decay": 0.0, "lr": 2 * rate if is_sgd else rate},
        ]
        optimizers = [
            torch.optim.AdamW(weights["Classifier"], settings["classifier_rate"], weight_decay=0.05, fused=True),
            torch.optim.SGD(own, rate, 0.9, fused=True) if is_sgd else torch.optim.AdamW(own, rate, fused=True),
        ]
        shapes = zip(optimizers, (cosine, two_drops if is_sgd else cosine), strict=True)
        self.schedules = [torch.optim.lr_scheduler.LambdaLR(optimizer, shape) for optimizer, shape in shapes]
        self.head, self.clip, self.rate_of_means = head, settings["clip"], 1 / min(max(steps / 20, 1), 1000)
        self.means = [module for module in head.modules() if isinstance(module, RunningMeans)]

    def step(self, images: int) -> None:
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.head.parameters(), self.clip)
        for schedule in self.schedules:
            schedule.optimizer.step()
            schedule.optimizer.zero_grad()
            schedule.step()
        for means in self.means:
            means.end_step(images, self.rate_of_means)


def as_relcache(logits: list[Tensor]) -> Tensor:
    """The logit of any relation, then the predicates'."""
    none, predicates = torch.cat(logits).tensor_split([1], 1)
    return torch.cat([predicates.logsumexp(1, keepdim=True) - none, predicates], 1).flatten()


def check(head: Baseline, optimizer: Optimizer, steps: list[tuple[Step, Any]], stored: dict[str, Tensor]) -> Any:
    """The largest differences. The optimiser is given relcache's gradients, so that no error feeds the next."""
    found: dict[str, float] = defaultdict(float)

    def note(kind: str, ours: Tensor, theirs: Tensor | float) -> None:
        found[kind] = max(found[kind], (ours.detach() - theirs).abs().nan_to_num(torch.inf).max().item())

    for number, (step, theirs) in enumerate(steps):
        head.eval()
        note("logits", as_relcache([head(graphs)[0] for graphs in step.sets]), stored[f"{number}.logits"])
        if isinstance(head, CausalMotifs):
            effects = [head.total_direct_effect(graphs) for graphs in step.sets]
            note("logits", as_relcache(effects), stored[f"{number}.tde"])
        losses = head.train().losses(step)
        theirs["pairs"] = theirs.pop("relatedness") + theirs.pop("predicates")
        for name in theirs.keys() | losses.keys():
            note("losses", losses.get(name, torch.zeros(())), theirs[name])
        torch.stack(list(losses.values())).sum().backward()
        for name, weight in head.named_parameters():
            gradient = stored[f"{number}.gradient.{stored_name(name)}"]
            note("gradients", gradient, 0.0 if weight.grad is None else weight.grad)
            weight.grad = gradient
        optimizer.step(step.images)
    for name, weight in head.state_dict().items():
        note("weights", weight, stored[f"last.{stored_name(name)}"])
    return found | {"steps": len(steps)}


def train(head: Baseline, optimizer: Optimizer, steps: list[Step]) -> Any:
    """The first step is not timed."""
    times = []
    for step in steps:
        torch.stack(list(head.losses(step).values())).sum().backward()
        optimizer.step(step.images)
        times.append(time.perf_counter())
    return {"images_per_second": sum(step.images for step in steps[1:]) / (times[-1] - times[0])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("run", "cache", "record"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    run, (stored, about) = Run(arguments.run), read(arguments.record)
    reader, weights = Reader(run, arguments.cache), load_file(arguments.run / "head.safetensors")
    head = HEADS[run.settings["head"]["kind"]](run, next(iter(reader.images.values()))["grid"].shape[-1])
    head.load_state_dict({name: weights.pop(stored_name(name)) for name in head.state_dict()})
    if weights:
        raise SystemExit(f"the head has no use for {', '.join(weights)}")
    total = run.settings["epochs"] * len(about["steps"])
    optimizer = Optimizer(head, run.settings["optimizer"], about["groups"], total)
    if arguments.check:
        taken = [(reader.step(step), step["losses"]) for step in about["steps"] if "losses" in step]
        print(json.dumps(check(head, optimizer, taken, {name: torch.tensor(own) for name, own in stored.items()})))
    else:
        print(json.dumps(train(head, optimizer, [reader.step(step) for step in about["steps"]])))


if __name__ == "__main__":
    main()
