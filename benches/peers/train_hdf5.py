"""One epoch of head.py from an HDF5 feature file through a DataLoader, or of that DataLoader alone.

Boxes, scores and labels are held in memory, and an image's features are two contiguous reads.
The clock starts after the first step, so starting the workers is not counted.
"""

import argparse
import json
import os
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from batches import Sample, Sampler, collate
from fit import Trainer, parser
from stored import Run, read_truth, rows
from torch.utils.data import DataLoader, Dataset

SMALL = ("boxes", "labels", "scores")
LARGE = ("features", "annotated_features")
TRIAL_STEPS = 100


class Features(Dataset[Sample]):
    def __init__(self, path: Path, cache: Path, run: Run) -> None:
        self.path, self.sampler, truth = path, Sampler(run), read_truth(cache)
        with h5py.File(path) as file:
            self.truth = [truth[name] for name in file["images"].asstr()[:]]
            self.small = {key: file[key][:] for key in SMALL}
            self.offsets = {key: file[f"{key}_offsets"][:] for key in SMALL + LARGE}
        self.images = [index for index, scene in enumerate(self.truth) if len(scene.relations)]
        self.columns: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, place: int) -> Sample:
        # An HDF5 handle cannot cross a fork, so each process opens its own.
        if (process := os.getpid()) not in self.columns:
            file = h5py.File(self.path)
            self.columns[process] = self.small | {key: file[key] for key in LARGE}
        index = self.images[place]
        image = {key: column[rows(self.offsets[key], index)] for key, column in self.columns[process].items()}
        return self.sampler(image, self.truth[index])


def epoch(
    data: Features, run: Run, arguments: argparse.Namespace, workers: int, threads: int, steps: int | None = None
) -> dict[str, float]:
    torch.set_num_threads(threads)
    np.random.seed(0)
    size, pinned = arguments.batch_size, arguments.device != "cpu"
    loader = DataLoader(data, size, shuffle=True, num_workers=workers, collate_fn=collate, pin_memory=pinned)
    trainer = Trainer(run, len(loader), arguments.device)
    step = (lambda _: None) if arguments.loader_only else trainer.step
    batches = islice(loader, steps)
    first = next(batches)
    peak = 0 if arguments.loader_only or steps else trainer.peak_bytes(lambda: step(first), first.values())
    start = trainer.clock()
    for batch in batches:
        step(batch)
    seconds, images = trainer.clock() - start, min(len(data), size * (steps or len(loader)))
    return {
        "images_per_second": (images - size) / seconds,
        "peak_memory_bytes": peak,
        "loss": trainer.total_loss.item() / images,
        "workers": workers,
        "threads": threads,
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("file", type=Path, help="from write_hdf5.py")
    options.add_argument("--loader-only", action="store_true", help="make the batches, and train nothing")
    options.add_argument("--setting", type=int, nargs=2, metavar=("WORKERS", "THREADS"), help="else, find the best")
    arguments = options.parse_args()
    run = Run(arguments.run)
    data = Features(arguments.file, arguments.cache, run)
    if arguments.setting:
        print(json.dumps(epoch(data, run, arguments, *arguments.setting)))
        return
    cores = torch.get_num_threads()
    splits = {(workers, max(cores - workers, 1)) for workers in (0, 1, cores // 4, cores // 2, cores)} | {(0, 1)}
    epoch(data, run, arguments, 0, cores, steps=2)
    trials = [epoch(data, run, arguments, *split, steps=TRIAL_STEPS) for split in sorted(splits)]
    print(json.dumps(max(trials, key=lambda trial: trial["images_per_second"]) | {"trials": trials}))


if __name__ == "__main__":
    main()
