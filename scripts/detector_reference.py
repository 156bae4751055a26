"""Makes the numbers that src/detector/reference.rs holds relcache's detectors to, with transformers.

Without arguments it draws tests/reference/picture.png and rewrites the JSON files beside it from the real weights.
With --layouts DIR it saves a small random checkpoint in each layout that transformers has, with its numbers.
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image, ImageDraw, ImageFont
from tokenizers.pre_tokenizers import ByteLevel
from torchvision.ops import batched_nms

REFERENCE = Path(__file__).parent.parent / "tests" / "reference"
CONFIDENT = 0.2
PROMPTS = ["clock", "stop sign", "Traffic  Light", "sky", "a child's 2 café-crème", "猫"]
OWLVIT = ("google/owlvit-base-patch32", "cbc355fb364588351c5d51c7f74465e8e7ec6f72")
DINOV2 = ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056")
DETR = ("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b")


def draw_picture() -> Image.Image:
    """A clock, a stop sign and a traffic light: things that both detectors know from a plain drawing."""
    picture = Image.new("RGB", (1000, 780), (150, 195, 240))
    pen = ImageDraw.Draw(picture)
    pen.rectangle((0, 660, 1000, 780), fill=(90, 90, 95))
    for x in (190, 500, 830):
        pen.rectangle((x - 8, 300, x + 8, 700), fill=(60, 60, 60))

    pen.circle((190, 220), 130, fill="white", outline="black", width=12)
    for hour in range(1, 13):
        place = (190 + 96 * math.sin(hour * math.pi / 6), 220 - 96 * math.cos(hour * math.pi / 6))
        pen.text(place, str(hour), fill="black", font=ImageFont.load_default(28), anchor="mm")
    pen.line((145, 190, 190, 220, 255, 175), fill="black", width=7)

    pen.regular_polygon((500, 300, 130), 8, fill=(200, 20, 30), outline="white", width=8)
    pen.text((500, 300), "STOP", fill="white", font=ImageFont.load_default(76), anchor="mm", stroke_width=2)

    pen.rounded_rectangle((775, 90, 885, 390), 18, fill=(25, 25, 25))
    for y, colour in ((145, (240, 30, 30)), (240, (245, 190, 30)), (335, (30, 200, 80))):
        pen.circle((830, y), 38, fill=colour)
    return picture


def rounded(tensor: torch.Tensor) -> list[list[float]]:
    return [[round(value, 5) for value in row] for row in tensor.tolist()]


def run(model: Any, processor: Any, picture: Image.Image, resize: bool) -> Any:
    if model.config.model_type == "detr":
        return model(**processor(images=picture, do_resize=resize, return_tensors="pt"))
    if model.config.model_type.startswith("dinov2"):
        # The processor's resizing and cropping are for classification.
        return model.base_model(**processor(images=picture, do_resize=False, do_center_crop=False, return_tensors="pt"))
    # OWLv2's processor fails with do_resize=False, so it is given the picture's own size.
    size = {} if resize else {"size": {"height": picture.height, "width": picture.width}}
    pixels = processor.image_processor(images=picture, **size, return_tensors="pt")
    return model(**processor(text=PROMPTS, return_tensors="pt"), **pixels, interpolate_pos_encoding=True)


def sample(model: Any, processor: Any, width: int, height: int, every: int, resize: bool = False) -> dict[str, Any]:
    part = Image.open(REFERENCE / "picture.png").convert("RGB").crop((0, 0, width, height))
    outputs, about = run(model, processor, part, resize), {"width": width, "height": height, "every": every}
    if model.config.model_type.startswith("dinov2"):
        patches = outputs.last_hidden_state[0, 1 + getattr(model.config, "num_register_tokens", 0) :]
        return about | {"map": rounded(patches[::every])}
    # transformers trains a padded detector on boxes that are fractions of the padded picture.
    canvas = getattr(processor, "pad_size", None)
    stretch = torch.tensor([canvas["width"] / width, canvas["height"] / height] * 2) if canvas else 1
    boxes, logits = rounded(outputs.pred_boxes[0, ::every] * stretch), rounded(outputs.logits[0, ::every])
    return about | {"boxes": boxes, "logits": logits} | ({"resized": True} if resize else {})


def confident(model: Any, processor: Any) -> list[tuple[str, float, list[float]]]:
    picture = Image.open(REFERENCE / "picture.png").convert("RGB")
    outputs = run(model, processor, picture, resize=True)
    if model.config.model_type == "detr":
        names, overlap, post_process = model.config.id2label, 0.7, processor.post_process_object_detection
    else:
        names, overlap, post_process = PROMPTS, 0.5, processor.post_process_grounded_object_detection
    found = post_process(outputs, threshold=CONFIDENT, target_sizes=[(picture.height, picture.width)])[0]
    boxes = found["boxes"].clamp(min=0).minimum(torch.tensor(picture.size * 2))
    kept = batched_nms(boxes, found["scores"], found["labels"], overlap).tolist()
    return [(names[int(found["labels"][i])], round(float(found["scores"][i]), 5), rounded(boxes)[i]) for i in kept]


def write(path: Path, revision: str | None, samples: list[dict[str, Any]], detections: list[Any]) -> None:
    made_by = f"transformers {transformers.__version__}"
    numbers = {"made_by": made_by, "revision": revision, "prompts": PROMPTS, "confident": detections}
    path.write_text(json.dumps(numbers | {"same_pixels": samples}).replace("], [", "],\n [") + "\n")


def real_weights() -> None:
    draw_picture().save(REFERENCE / "picture.png", optimize=True)
    architectures: list[tuple[Any, tuple[str, str], list[tuple[int, int, int]]]] = [
        (transformers.OwlViTForObjectDetection, OWLVIT, [(768, 768, 13), (416, 416, 7)]),
        (transformers.DetrForObjectDetection, DETR, [(650, 490, 9)]),
    ]
    for architecture, (name, revision), parts in architectures:
        model = architecture.from_pretrained(name, revision=revision).eval()
        processor = transformers.AutoProcessor.from_pretrained(name, revision=revision)
        samples = [sample(model, processor, *part) for part in parts]
        write(REFERENCE / f"{model.config.model_type}.json", revision, samples, confident(model, processor))
    name, revision = DINOV2
    model = transformers.AutoModel.from_pretrained(name, revision=revision).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name, revision=revision)
    write(REFERENCE / "dinov2.json", revision, [sample(model, processor, 448, 336, 191)], [])


def save_layout(folder: Path, model: Any, processor: Any, size: tuple[int, int], **how: bool) -> None:
    # Fresh norms do nothing and fresh residual branches are zero, which would hide mistakes.
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var") or (tensor.dim() == 1 and name.endswith(("weight", "lambda1"))):
            tensor.uniform_(0.7, 1.3)
        elif tensor.dim() > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
        elif tensor.is_floating_point():
            tensor.normal_(std=0.1)
    model.eval().save_pretrained(folder, **how)
    processor.save_pretrained(folder)
    samples = [sample(model, processor, *size, every=1)]
    if model.config.model_type == "owlv2":
        samples += [sample(model, processor, *part, every=1, resize=True) for part in [(1000, 780), (50, 61)]]
    write(folder / "reference.json", None, samples, [])


def layouts(root: Path) -> None:
    torch.manual_seed(0)
    small = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": 48, "decoder_ffn_dim": 40}
    resnet = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 24, 32, 40], "depths": [1, 2, 1, 2]}
    detrs: dict[str, dict[str, Any]] = {
        "timm-basic-dilated": {"backbone": "resnet18", "dilation": True},
        "timm-bottleneck-dilated": {"backbone": "resnet50", "dilation": True, "num_labels": 5},
        "transformers-basic": {"backbone_config": resnet | {"layer_type": "basic"}, "activation_function": "gelu"},
        "transformers-renamed": {"backbone_config": resnet, "num_queries": 7},
    }
    for name, settings in detrs.items():
        detr = transformers.DetrForObjectDetection(transformers.DetrConfig.from_dict(small | settings))
        original = not name.endswith("renamed")
        save_layout(root / name, detr, transformers.DetrImageProcessor(), (301, 230), save_original_format=original)
    padding = transformers.DetrImageProcessor(
        size={"max_height": 230, "max_width": 400}, pad_size={"height": 330, "width": 400}
    )
    padded = transformers.DetrConfig.from_dict(small | {"backbone_config": resnet})
    save_layout(root / "padded", transformers.DetrForObjectDetection(padded), padding, (301, 230))

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "ck</w>", "<|startoftext|>", "<|endoftext|>"]
    words: dict[str, Any] = {"vocab": {token: i for i, token in enumerate(tokens)}, "merges": [("c", "k</w>")]}
    tokenizer = transformers.CLIPTokenizer(**words, pad_token="!", model_max_length=32)
    tower = {"intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
    towers: dict[str, Any] = {
        "text_config": tower | {"hidden_size": 16, "vocab_size": len(tokens), "max_position_embeddings": 32},
        "vision_config": tower | {"hidden_size": 24, "image_size": 70, "patch_size": 14},
        "projection_dim": 16,
    }
    owlvit = transformers.OwlViTForObjectDetection(transformers.OwlViTConfig(**towers))
    processor = transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(image_mean=[0.3, 0.4, 0.5]), tokenizer)
    save_layout(root / "owlvit", owlvit, processor, (154, 154))
    owlv2 = transformers.Owlv2ForObjectDetection(transformers.Owlv2Config(**towers))
    square = transformers.Owlv2ImageProcessor(size={"height": 70, "width": 70})
    save_layout(root / "owlv2", owlv2, transformers.Owlv2Processor(square, tokenizer), (154, 154))
    backbones(root)


def backbones(root: Path) -> None:
    small: dict[str, Any] = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 98}
    processor = transformers.BitImageProcessor(image_mean=[0.3, 0.4, 0.5], image_std=[0.2, 0.3, 0.25])
    gated = transformers.Dinov2Config(**small, use_swiglu_ffn=True, qkv_bias=False)
    registers = transformers.Dinov2WithRegistersConfig(**small, patch_size=14)
    save_layout(root / "dinov2-gated", transformers.Dinov2ForImageClassification(gated), processor, (154, 70))
    save_layout(root / "dinov2-registers", transformers.Dinov2WithRegistersModel(registers), processor, (70, 154))
    renamed = transformers.Dinov2Model(transformers.Dinov2Config(**small))
    save_layout(root / "dinov2-renamed", renamed, processor, (98, 98), save_original_format=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    with torch.no_grad():
        if arguments.layouts:
            layouts(arguments.layouts)
        else:
            real_weights()


if __name__ == "__main__":
    main()
