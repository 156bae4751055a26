"""Writes the features of torchvision's Faster R-CNN, for detected and annotated boxes, as `relcache import` reads them.

relcache inspect DATASET --export scenes.jsonl
python export_faster_rcnn.py scenes.jsonl PHOTOS features
relcache import features --labels scenes.jsonl --cache cache --detector faster-rcnn
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torch import Tensor
from torchvision.models.detection import fasterrcnn_resnet50_fpn
from torchvision.transforms.functional import to_tensor


def load(weights: str, size: int) -> Any:
    options = {"weights_backbone": None, "min_size": size, "box_detections_per_img": 48, "box_score_thresh": 0.0}
    if weights == "coco":
        return fasterrcnn_resnet50_fpn(weights="DEFAULT", **options)
    if weights == "random":
        torch.manual_seed(0)
        return fasterrcnn_resnet50_fpn(**options)
    state = torch.load(weights, map_location="cpu")
    model = fasterrcnn_resnet50_fpn(num_classes=len(state["roi_heads.box_predictor.cls_score.bias"]), **options)
    model.load_state_dict(state)
    return model


@torch.no_grad()
def describe(model: Any, photo: Tensor, annotated: Tensor) -> dict[str, Tensor]:
    """`photo` is [3, height, width]. Every box that goes in or comes out is in its pixels."""
    batch, _ = model.transform([photo])
    maps = model.backbone(batch.tensors)
    proposals, _ = model.rpn(batch, maps)
    (found,), _ = model.roi_heads(maps, proposals, batch.image_sizes)
    (height, width), (resized_height, resized_width) = photo.shape[1:], batch.image_sizes[0]
    scale = photo.new_tensor([resized_width / width, resized_height / height] * 2)

    def pool(boxes: Tensor) -> Any:
        return model.roi_heads.box_head(model.roi_heads.box_roi_pool(maps, [boxes], batch.image_sizes))

    return {
        "size": torch.tensor([width, height]),
        "boxes": found["boxes"] / scale,
        "labels": found["labels"],
        "scores": found["scores"],
        "features": pool(found["boxes"]),
        "annotated_boxes": annotated,
        "annotated_features": pool(annotated * scale),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, help="relcache's JSON Lines")
    parser.add_argument("photos", type=Path, help="a folder with the photos somewhere below it")
    parser.add_argument("out", type=Path)
    parser.add_argument("--weights", default="coco", help="coco, random, or a file that holds a state dict")
    parser.add_argument("--size", type=int, default=800, help="the shorter side of the detector's input")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = load(arguments.weights, arguments.size).eval().to(device)

    lines = [json.loads(line) for line in arguments.scenes.read_text().splitlines()]
    by_name = {path.name: path for path in arguments.photos.rglob("*")}
    for scene in (line for line in lines if "image" in line):
        photo = arguments.photos / scene["image"]
        picture: Image.Image = Image.open(photo if photo.exists() else by_name.get(photo.name, photo))
        if lines[0].get("exif") != "ignore":
            picture = ImageOps.exif_transpose(picture)
        annotated = torch.tensor([thing["box"] for thing in scene["objects"]], dtype=torch.float32).view(-1, 4)
        arrays = describe(model, to_tensor(picture.convert("RGB")).to(device), annotated.to(device))
        path = arguments.out / f"{scene['image']}.safetensors".lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(arrays, path)


if __name__ == "__main__":
    main()
