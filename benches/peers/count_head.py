"""Prints the floating-point operations in the matrix products of head.py's training, for a cache's mean image."""

import json
from itertools import islice

from batches import Sampler, collate
from fit import Trainer, parser
from stored import Run, read_images, read_truth
from torch.utils.flop_counter import FlopCounterMode

IMAGES = 1024


def main() -> None:
    arguments = parser(__doc__).parse_args()
    run, truth = Run(arguments.run), read_truth(arguments.cache)
    sampler, trainer = Sampler(run), Trainer(run, 1, arguments.device)
    images = islice(read_images(arguments.cache), IMAGES)
    samples = [sampler(image, truth[name]) for name, image in images if len(truth[name].relations)]
    with FlopCounterMode(display=False) as counter:
        trainer.step(collate(samples))
    print(json.dumps({"flops_per_image": counter.get_total_flops() / len(samples)}))


if __name__ == "__main__":
    main()
