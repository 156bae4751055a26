"""What `relcache extract` does, written with transformers: from photo files to the same stored outputs.

Takes a dataset in relcache's JSON Lines, writes one safetensors file a photo, and prints its figures as JSON.
The clock starts once the model is loaded, the prompts are embedded and one batch has warmed the kernels.
"""

import argparse
import json
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor
from torch.nn.functional import avg_pool1d, normalize
from torchvision.ops import batched_nms, box_area, box_convert, box_iou, roi_align

DETECTIONS = 48
GRID_SIDE = 6
SHARPNESS = 20


@dataclass
class Photo:
    path: Path
    size: tuple[int, int]
    boxes: list[list[float]]


class Outputs(NamedTuple):
    tokens: Tensor  # [images, candidates, width]
    boxes: Tensor  # [images, candidates, 4]: centre and size, as fractions
    logits: Tensor  # [images, candidates, labels]
    feature_map: Tensor  # [images, width, rows, columns]


Network = Callable[[Tensor], Outputs]


class OwlVit(torch.nn.Module):
    """The vision side alone, with the prompts embedded once."""

    def __init__(self, name: str, classes: list[str]) -> None:
        super().__init__()
        self.model: Any = transformers.OwlViTForObjectDetection.from_pretrained(name)
        text = transformers.AutoTokenizer.from_pretrained(name)(classes, padding=True, return_tensors="pt")
        embeddings = self.model.owlvit.text_projection(self.model.owlvit.text_model(**text).pooler_output)
        self.queries = torch.nn.Buffer(normalize(embeddings, dim=-1)[None])
        del self.model.owlvit.text_model

    def forward(self, pixels: Tensor) -> Outputs:
        resized = bool(pixels.shape[-1] != self.model.config.vision_config.image_size)
        feature_map = self.model.image_embedder(pixels, interpolate_pos_encoding=resized)[0]
        tokens = feature_map.flatten(1, 2)
        boxes = self.model.box_predictor(tokens, feature_map, resized)
        logits = self.model.class_predictor(tokens, self.queries)[0]
        return Outputs(tokens, boxes, logits, feature_map.permute(0, 3, 1, 2))


class Detr(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model: Any = transformers.DetrForObjectDetection.from_pretrained(name)
        self.maps: list[Tensor] = []
        self.model.model.input_projection.register_forward_hook(lambda _, __, output: self.maps.append(output))

    def forward(self, pixels: Tensor) -> Outputs:
        outputs = self.model(pixels)
        return Outputs(outputs.last_hidden_state, outputs.pred_boxes, outputs.logits, self.maps.pop())


def read_dataset(path: Path, limit: int | None) -> tuple[list[str], list[Photo]]:
    lines = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
    header = {} if "image" in lines[0] else lines.pop(0)
    classes = header.get("classes") or sorted({thing["label"] for line in lines for thing in line.get("objects", [])})
    photos = []
    for line in lines[:limit]:
        with Image.open(file := path.parent / line["image"]) as image:
            photos.append(Photo(file, image.size, [thing["box"] for thing in line.get("objects", [])]))
    return classes, photos


def choose(boxes: Tensor, logits: Tensor, is_detr: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The indices, labels and scores of the candidates that relcache keeps."""
    scores, labels = (logits.softmax(-1)[:, :-1] if is_detr else logits.sigmoid()).max(-1)
    kept = batched_nms(boxes, scores, labels, 0.7 if is_detr else 0.5)
    if not is_detr:
        rank = (labels[kept, None] == labels[kept]).tril().sum(1)
        merit = scores[kept].logit() + 0.15 * box_area(boxes[kept]).clamp(min=1e-5).log() - 0.3 * rank.log()
        kept = kept[merit.argsort(descending=True)]
    kept = kept[:DETECTIONS]
    return kept, labels[kept], scores[kept]


@cache
def shares(cells: int, device: torch.device) -> Tensor:
    """[cells, GRID_SIDE]: each cell's exact share of a grid cell. Adaptive pooling would round the edges outwards."""
    return avg_pool1d(torch.eye(cells, device=device).repeat_interleave(GRID_SIDE, 1), cells)


def grid(feature_map: Tensor) -> Tensor:
    rows, columns = (shares(cells, feature_map.device) for cells in feature_map.shape[1:])
    return (rows.T @ feature_map @ columns).permute(1, 2, 0)


def stored(photo: Photo, outputs: Outputs, index: int, is_detr: bool) -> dict[str, Tensor]:
    tokens, centred, logits, feature_map = (output[index].float() for output in outputs)
    corners = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1)
    kept, labels, scores = choose(corners, logits, is_detr)
    scale = corners.new_tensor(photo.size * 2)
    boxes = torch.cat([corners[kept], corners.new_tensor(photo.boxes).view(-1, 4) / scale])
    features = (SHARPNESS * box_iou(boxes, corners).nan_to_num()).softmax(-1) @ tokens
    if is_detr:
        cells = boxes * boxes.new_tensor(feature_map.shape[:0:-1] * 2)
        features = torch.cat([features, roi_align(feature_map[None], [cells], 1, aligned=True).flatten(1)], 1)
    columns = {
        "boxes": corners[kept] * scale,
        "labels": labels,
        "scores": scores,
        "features": features[: len(kept)].half(),
        "annotated_features": features[len(kept) :].half(),
        "grid": grid(feature_map).half(),
    }
    return {name: column.contiguous().cpu() for name, column in columns.items()}


def batches(photos: list[Photo], size: int, is_detr: bool) -> list[list[Photo]]:
    """DETR's photos go together only if their sizes match, since padding would change their features."""
    groups: dict[object, list[Photo]] = {}
    for photo in photos:
        groups.setdefault(photo.size if is_detr else None, []).append(photo)
    return [group[start : start + size] for group in groups.values() for start in range(0, len(group), size)]


def prefetched(work: list[list[Photo]], load: Callable[[list[Photo]], Tensor], ahead: int) -> Iterator[Tensor]:
    with ThreadPoolExecutor(ahead) as pool:
        pending = [pool.submit(load, batch) for batch in work[:ahead]]
        for batch in work[ahead:]:
            pending.append(pool.submit(load, batch))
            yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def extract(network: Network, photos: list[Photo], arguments: argparse.Namespace, is_detr: bool) -> dict[str, Any]:
    processor = transformers.AutoImageProcessor.from_pretrained(arguments.detector)
    on_gpu = arguments.device != "cpu"
    if side := arguments.size:
        edges = {"shortest_edge": side, "longest_edge": side * 1333 // 800}
        processor = type(processor).from_dict(processor.to_dict(), size=edges if is_detr else [side, side])

    def load(batch: list[Photo]) -> Tensor:
        images = [Image.open(photo.path).convert("RGB") for photo in batch]
        pixels: Tensor = processor(images=images, return_tensors="pt").pixel_values
        return pixels.pin_memory() if on_gpu else pixels

    work = batches(photos, arguments.batch or (16 if on_gpu else 1), is_detr)
    arguments.out.mkdir(parents=True, exist_ok=True)
    network(load(work[0])).boxes.cpu()
    start, cpu_start = time.perf_counter(), time.process_time()
    for batch, pixels in zip(work, prefetched(work, load, 8 if on_gpu else 1), strict=True):
        outputs = network(pixels)
        for index, photo in enumerate(batch):
            save_file(stored(photo, outputs, index, is_detr), arguments.out / f"{photo.path.name}.safetensors")
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return {
        "images": len(photos),
        "threads": torch.get_num_threads(),
        "seconds_per_image": seconds / len(photos),
        "cpu_seconds_per_image": cpu_seconds / len(photos),
        "peak_resident_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        "peak_device_bytes": torch.cuda.max_memory_allocated(arguments.device) if on_gpu else None,
    }


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("dataset", type=Path, help="a JSON Lines file; photos are relative to it")
    options.add_argument("--out", type=Path, required=True, help="a folder for the outputs")
    options.add_argument("--detector", default="google/owlvit-base-patch32")
    options.add_argument("--device", default="cpu", help="cpu, or cuda[:N], which runs in half precision")
    options.add_argument("--size", type=int, help="as in `relcache extract`")
    options.add_argument("--batch", type=int, help="photos a pass: 1 on the CPU and 16 on CUDA unless given")
    options.add_argument("--limit", type=int, help="only the first so many photos")
    return options


def main() -> None:
    arguments = parser(__doc__).parse_args()
    classes, photos = read_dataset(arguments.dataset, arguments.limit)
    is_detr = transformers.AutoConfig.from_pretrained(arguments.detector).model_type == "detr"
    dtype = torch.float32 if arguments.device == "cpu" else torch.float16
    model = Detr(arguments.detector) if is_detr else OwlVit(arguments.detector, classes)
    model.eval().to(arguments.device, dtype)

    def network(pixels: Tensor) -> Outputs:
        return Outputs(*model(pixels.to(arguments.device, non_blocking=True).to(dtype)))

    print(json.dumps(extract(network, photos, arguments, is_detr)))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
