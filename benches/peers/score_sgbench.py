"""Scores predictions with sgbench, from files to figures, and prints its recalls."""

import argparse
import json
import sys
from unittest.mock import Mock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("truth")
    parser.add_argument("predictions")
    parser.add_argument("--workers", type=int, default=0)
    arguments = parser.parse_args()
    # sgbench insists on a TIFF reader, which only segmentation masks use.
    sys.modules["tifffile"] = Mock()
    from sgbench.file import evaluate

    figures = evaluate(arguments.truth, arguments.predictions, workers=arguments.workers)
    print(json.dumps({name: float(value) for name, value in figures.items() if name.startswith("R@")}))


if __name__ == "__main__":
    main()
