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
from torch.nn.functional import normalize
from torchvision.ops import batched_nms, box_area, box_convert, box_iou, roi_align

DETECTIONS = 48
GRID_SIDE = 6
DINOV2_SIDE, DINOV2_PATCH = 448, 14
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
        kind = transformers.AutoConfig.from_pretrained(name).model_type
        self.model: Any = transformers.AutoModelForZeroShotObjectDetection.from_pretrained(name)
        clip = getattr(self.model, kind)
        text = transformers.AutoTokenizer.from_pretrained(name)(classes, padding=True, return_tensors="pt")
        embeddings = clip.text_projection(clip.text_model(**text).pooler_output)
        self.queries = torch.nn.Buffer(normalize(embeddings, dim=-1)[None])
        del clip.text_model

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


class Dinov2(torch.nn.Module):
    """It has a map, and no candidates."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model: Any = transformers.AutoModel.from_pretrained(name)

    def forward(self, pixels: Tensor) -> Outputs:
        rows, columns = (side // DINOV2_PATCH for side in pixels.shape[2:])
        tokens = self.model(pixels).last_hidden_state[:, -rows * columns :]
        return Outputs(tokens[:, :0], tokens[:, :0, :4], tokens[:, :0, :1], tokens.mT.unflatten(2, (rows, columns)))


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


def by_area(boxes: Tensor, feature_map: Tensor) -> Tensor:
    """[boxes, width]: the map's exact mean under each box. Adaptive pooling would round the edges outwards."""

    def shares(axis: int, cells: int) -> Tensor:
        edges = torch.linspace(0, 1, cells + 1, device=boxes.device)
        covered = boxes[:, axis + 2, None].minimum(edges[1:]) - boxes[:, axis, None].maximum(edges[:-1])
        return normalize(covered.relu(), p=1)

    rows, columns = feature_map.shape[1:]
    return (shares(1, rows)[:, :, None] * shares(0, columns)[:, None]).flatten(1) @ feature_map.flatten(1).T


@cache
def grid_cells(device: torch.device) -> Tensor:
    cells = [[x, y, x + 1, y + 1] for y in range(GRID_SIDE) for x in range(GRID_SIDE)]
    return torch.tensor(cells, device=device) / GRID_SIDE


def stored(photo: Photo, outputs: Outputs, index: int, kind: str) -> dict[str, Tensor]:
    tokens, centred, logits, feature_map = (output[index].float() for output in outputs)
    scale = tokens.new_tensor(photo.size * 2)
    # The share of OWLv2's padded square that the photo covers.
    extent = scale / scale.max() if kind == "owlv2" else 1
    corners = (box_convert(centred, "cxcywh", "xyxy") / extent).clamp(0, 1)
    if kind == "owlv2":
        inside = corners[:, :2].amax(1) < 1
        tokens, corners, logits = tokens[inside], corners[inside], logits[inside]
    kept, labels, scores = choose(corners, logits, kind == "detr")
    boxes = torch.cat([corners[kept], corners.new_tensor(photo.boxes).view(-1, 4) / scale])
    if kind == "dinov2":
        features = by_area(boxes, feature_map)
    else:
        features = (SHARPNESS * box_iou(boxes, corners).nan_to_num()).softmax(-1) @ tokens
    if kind == "detr":
        cells = boxes * boxes.new_tensor(feature_map.shape[:0:-1] * 2)
        features = torch.cat([features, roi_align(feature_map[None], [cells], 1, aligned=True).flatten(1)], 1)
    columns = {
        "boxes": corners[kept] * scale,
        "labels": labels,
        "scores": scores,
        "features": features[: len(kept)].half(),
        "annotated_features": features[len(kept) :].half(),
        "grid": by_area(grid_cells(boxes.device) * extent, feature_map).half(),
    }
    return {name: column.contiguous().cpu() for name, column in columns.items()}


def batches(photos: list[Photo], size: int, kind: str) -> list[list[Photo]]:
    """Where the input has the photo's shape, only photos of one size go together: padding would change the features."""
    groups: dict[object, list[Photo]] = {}
    for photo in photos:
        groups.setdefault(None if kind.startswith("owl") else photo.size, []).append(photo)
    return [group[start : start + size] for group in groups.values() for start in range(0, len(group), size)]


def prefetched(work: list[list[Photo]], load: Callable[[list[Photo]], Tensor], ahead: int) -> Iterator[Tensor]:
    with ThreadPoolExecutor(ahead) as pool:
        pending = [pool.submit(load, batch) for batch in work[:ahead]]
        for batch in work[ahead:]:
            pending.append(pool.submit(load, batch))
            yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def extract(network: Network, photos: list[Photo], arguments: argparse.Namespace, kind: str) -> dict[str, Any]:
    processor = transformers.AutoImageProcessor.from_pretrained(arguments.detector)
    on_gpu = arguments.device != "cpu"
    if (side := arguments.size) and kind != "dinov2":
        edges = {"shortest_edge": side, "longest_edge": side * 1333 // 800}
        processor = type(processor).from_dict(processor.to_dict(), size=edges if kind == "detr" else [side, side])

    def load(batch: list[Photo]) -> Tensor:
        images = [Image.open(photo.path).convert("RGB") for photo in batch]
        options = {}
        if kind == "dinov2":
            patches = (side or DINOV2_SIDE) // DINOV2_PATCH / max(batch[0].size)
            width, height = (DINOV2_PATCH * max(1, int(own * patches + 0.5)) for own in batch[0].size)
            options = {"size": {"height": height, "width": width}, "do_center_crop": False}
        pixels: Tensor = processor(images=images, **options, return_tensors="pt").pixel_values
        return pixels.pin_memory() if on_gpu else pixels

    work = batches(photos, arguments.batch or (16 if on_gpu else 1), kind)
    arguments.out.mkdir(parents=True, exist_ok=True)
    network(load(work[0])).boxes.cpu()
    start, cpu_start = time.perf_counter(), time.process_time()
    for batch, pixels in zip(work, prefetched(work, load, 8 if on_gpu else 1), strict=True):
        outputs = network(pixels)
        for index, photo in enumerate(batch):
            save_file(stored(photo, outputs, index, kind), arguments.out / f"{photo.path.name}.safetensors")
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
    kind = transformers.AutoConfig.from_pretrained(arguments.detector).model_type
    dtype = torch.float32 if arguments.device == "cpu" else torch.float16
    name = arguments.detector
    model = Detr(name) if kind == "detr" else Dinov2(name) if kind == "dinov2" else OwlVit(name, classes)
    model.eval().to(arguments.device, dtype)

    def network(pixels: Tensor) -> Outputs:
        return Outputs(*model(pixels.to(arguments.device, non_blocking=True).to(dtype)))

    print(json.dumps(extract(network, photos, arguments, kind)))


if __name__ == "__main__":
    with torch.inference_mode():
        main()
