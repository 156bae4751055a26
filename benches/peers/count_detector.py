"""Prints the floating-point operations in a detector's matrix products and convolutions, for a dataset's mean photo."""

import argparse
import json
from collections import Counter
from pathlib import Path

import torch
import transformers
from extract_transformers import Detr, OwlVit, read_dataset
from PIL import Image
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--detector", required=True)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    name, (classes, photos) = arguments.detector, read_dataset(arguments.dataset, None)
    is_detr = transformers.AutoConfig.from_pretrained(name).model_type == "detr"
    model = (Detr(name) if is_detr else OwlVit(name, classes)).eval().requires_grad_(False).to(arguments.device)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    resized = (processor(images=Image.new("RGB", photo.size), return_tensors="pt").pixel_values for photo in photos)
    total = 0
    for shape, count in Counter(pixels.shape for pixels in resized).items():
        # The counter does not see into the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(torch.zeros(shape, device=arguments.device))
        total += count * counter.get_total_flops()
    print(json.dumps({"flops_per_image": total / len(photos)}))


if __name__ == "__main__":
    with torch.no_grad():
        main()
