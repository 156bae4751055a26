"""Copies a cache's features into one HDF5 file: contiguous, uncompressed columns, with each image's offsets."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np
from stored import read_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    names, columns = [], defaultdict(list)
    for name, image in read_images(arguments.cache):
        names.append(name)
        for key, column in image.items():
            columns[key].append(column)
    with h5py.File(arguments.file, "w") as file:
        file["images"] = names
        for key, parts in columns.items():
            file[key] = np.concatenate(parts)
            file[f"{key}_offsets"] = np.cumsum([0, *map(len, parts)])
    print(json.dumps({"images": len(names)}))


if __name__ == "__main__":
    main()
