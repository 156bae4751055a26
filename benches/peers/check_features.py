"""Prints how closely a cache agrees with the folder that extract_transformers.py wrote for some of its photos."""

import argparse
import json
from pathlib import Path

import numpy as np
from geometry import iou
from safetensors.numpy import load_file
from stored import Array, read_images


def cosines(first: Array, second: Array) -> list[float]:
    first, second = first.astype(np.float64), second.astype(np.float64)
    return list((first * second).sum(1) / (np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    images = {f"{Path(name).name}.safetensors": image for name, image in read_images(arguments.cache)}
    alike: list[float] = []
    found: list[bool] = []
    for path in arguments.folder.iterdir():
        ours, theirs = images[path.name], load_file(path)
        if len(theirs["boxes"]):
            fits = iou(theirs["boxes"], ours["boxes"]) * (theirs["labels"][:, None] == ours["labels"])
            same = fits.max(1) > 0.9
            found += list(same)
            alike += cosines(ours["features"][fits.argmax(1)[same]], theirs["features"][same])
        alike += cosines(ours["annotated_features"], theirs["annotated_features"])
        alike += cosines(ours["grid"], theirs["grid"].reshape(ours["grid"].shape))
    same_detections = np.mean(found) if found else None
    print(json.dumps({"mean_cosine": np.mean(alike), "least_cosine": min(alike), "same_detections": same_detections}))


if __name__ == "__main__":
    main()
