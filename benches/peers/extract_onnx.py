"""extract_transformers.py for OWL-ViT, with the network exported to ONNX Runtime.

The export runs first, in a process of its own, and counts toward neither the time nor the memory.
"""

import json
import multiprocessing
import tempfile
from pathlib import Path

import onnxruntime
import torch
from extract_transformers import Outputs, OwlVit, extract, parser, read_dataset
from torch import Tensor


@torch.no_grad()
def export(path: Path, name: str, classes: list[str], size: int | None, half: bool) -> None:
    dtype = torch.float16 if half else torch.float32
    model = OwlVit(name, classes).eval().to(dtype)
    side = size or model.model.config.vision_config.image_size
    example = torch.zeros(1, 3, side, side, dtype=dtype)
    axes = {"pixels": {0: "images"}}
    torch.onnx.export(model, (example,), path, input_names=["pixels"], dynamic_axes=axes, dynamo=False)


def main() -> None:
    arguments = parser(__doc__).parse_args()
    classes, photos = read_dataset(arguments.dataset, arguments.limit)
    device = torch.device(arguments.device)
    on_gpu = device.type == "cuda"
    provider = "CUDAExecutionProvider" if on_gpu else "CPUExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        raise SystemExit(f"this ONNX Runtime has no {provider}: install onnxruntime-gpu")

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "owlvit.onnx"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(export, (path, arguments.detector, classes, arguments.size, on_gpu))
        settings = {"device_id": device.index or 0} if on_gpu else {}
        session = onnxruntime.InferenceSession(path, options, providers=[(provider, settings)])

    def network(pixels: Tensor) -> Outputs:
        outputs = session.run(None, {"pixels": (pixels.half() if on_gpu else pixels).numpy()})
        return Outputs(*(torch.from_numpy(output).to(device) for output in outputs))

    # torch does not see what ONNX Runtime holds on a GPU.
    print(json.dumps(extract(network, photos, arguments, "owlvit") | {"peak_device_bytes": None}))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
