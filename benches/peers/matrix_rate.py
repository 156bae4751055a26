"""Prints the machine's rate on a large matrix product, in floating-point operations a second, for each library."""

import argparse
import json
import time
from collections.abc import Callable

import torch
from torch import Tensor


def rate(product: Callable[[Tensor, Tensor], Tensor], matrix: Tensor, repeats: int) -> float:
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        product(matrix, matrix)
        if matrix.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 2.0 * matrix.shape[0] * matrix.numel() / min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    if device == "cpu":
        matrix = torch.randn(3072, 3072)
        rates = {"BLAS": rate(torch.mm, matrix, 4)}
        if torch.backends.mkldnn.is_available():
            rates["oneDNN"] = rate(torch.ops.aten.mkldnn_linear, matrix.to_mkldnn(), 4)
        print(json.dumps({"f32": rates}))
    else:
        matrix = torch.randn(8192, 8192, device=device)
        single, half = (rate(torch.mm, operand, 20) for operand in (matrix, matrix.half()))
        print(json.dumps({"f32": {"cuBLAS": single}, "f16": {"cuBLAS": half}}))


if __name__ == "__main__":
    main()
