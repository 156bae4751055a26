"""Trains head.py with the frozen OWL-ViT run on every image of every step, as today's toolkits do.

The annotations are those that relcache trains on. They have no photos, so others stand in: a pass costs the same.
The first step warms the kernels and gives the peak memory, and the clock runs over the rest.
"""

import json
from itertools import cycle, islice
from pathlib import Path

import torch
import transformers
from batches import Sampler, collate
from extract_transformers import Outputs, OwlVit, Photo, prefetched, read_dataset, stored
from fit import Trainer, parser
from PIL import Image
from stored import Run, Truth, read_truth
from torch import Tensor

# The most photos in one pass of the detector.
PASS = 32


def main() -> None:
    options = parser(__doc__)
    options.add_argument("photos", type=Path, help="a JSON Lines dataset")
    options.add_argument("--detector", required=True)
    options.add_argument("--steps", type=int, default=1, help="timed steps")
    arguments = options.parse_args()
    run, size, device, steps = Run(arguments.run), arguments.batch_size, arguments.device, arguments.steps + 1
    on_gpu = device != "cpu"
    dtype = torch.float16 if on_gpu else torch.float32
    with torch.no_grad():
        detector = OwlVit(arguments.detector, run.classes).eval().to(device, dtype)
    processor = transformers.AutoImageProcessor.from_pretrained(arguments.detector)
    trainer, sampler = Trainer(run, steps, device), Sampler(run)

    truths = cycle(truth for truth in read_truth(arguments.cache).values() if len(truth.relations))
    paths = cycle(photo.path for photo in read_dataset(arguments.photos, None)[1])
    scenes = [list(islice(truths, size)) for _ in range(steps)]
    work = [[Photo(next(paths), tuple(t.size.tolist()), t.boxes.tolist()) for t in batch] for batch in scenes]

    def load(photos: list[Photo]) -> Tensor:
        images = [Image.open(photo.path).convert("RGB") for photo in photos]
        pixels: Tensor = processor(images=images, return_tensors="pt").pixel_values
        return pixels.pin_memory() if on_gpu else pixels

    def step(pixels: Tensor, photos: list[Photo], annotations: list[Truth]) -> None:
        samples = []
        with torch.no_grad():
            for start in range(0, size, PASS):
                outputs = Outputs(*detector(pixels[start : start + PASS].to(device, non_blocking=True).to(dtype)))
                for index, photo in enumerate(photos[start : start + PASS]):
                    image = {key: column.numpy() for key, column in stored(photo, outputs, index, "owlvit").items()}
                    samples.append(sampler(image, annotations[start + index]))
        trainer.step(collate(samples))

    first = load(work[0])
    held = [first, *detector.parameters(), *detector.buffers()]
    peak = trainer.peak_bytes(lambda: step(first, work[0], scenes[0]), held)
    start = trainer.clock()
    for batch in zip(prefetched(work[1:], load, 8 if on_gpu else 1), work[1:], scenes[1:], strict=True):
        step(*batch)
    speed = arguments.steps * size / (trainer.clock() - start)
    print(json.dumps({"images_per_second": speed, "peak_memory_bytes": peak}))


if __name__ == "__main__":
    main()
