"""Saves OWL-ViT B/32, OWLv2 B/16, DETR-R50 and DINOv2-S with seeded random weights, which take as long to run."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

# Prompts are spelled letter by letter, so they need more places than the real tokenizer's.
PROMPT_TOKENS = 64


def save(folder: Path, model: Any, processor: Any) -> None:
    # This keeps every layer's outputs near 1, and so within half precision's range.
    for name, tensor in model.named_parameters():
        if tensor.dim() > 1:
            tensor.normal_(std=tensor[0].numel() ** -0.5)
        elif name.endswith("class_embedding"):
            tensor.normal_()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.manual_seed(0)

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    words: dict[str, Any] = {"vocab": {token: number for number, token in enumerate(tokens)}, "merges": []}
    tokenizer = transformers.CLIPTokenizer(**words, pad_token="!", model_max_length=PROMPT_TOKENS)
    text = {"vocab_size": len(tokens), "max_position_embeddings": PROMPT_TOKENS}
    owlvit = transformers.OwlViTConfig(text_config=text)
    processor = transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer)
    save(folder / "owlvit", transformers.OwlViTForObjectDetection(owlvit), processor)

    backbone = {"model_type": "resnet", "out_features": ["stage4"]}
    detr = transformers.DetrConfig.from_dict({"backbone_config": backbone, "num_labels": 91})
    save(folder / "detr", transformers.DetrForObjectDetection(detr), transformers.DetrImageProcessor())

    owlv2 = transformers.Owlv2Config(text_config=text, vision_config={"image_size": 960, "patch_size": 16})
    square = transformers.Owlv2Processor(transformers.Owlv2ImageProcessor(), tokenizer)
    save(folder / "owlv2", transformers.Owlv2ForObjectDetection(owlv2), square)

    dinov2 = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    save(folder / "dinov2", transformers.Dinov2Model(dinov2), transformers.BitImageProcessor())
    print(json.dumps({"checkpoints": ["owlvit", "detr", "owlv2", "dinov2"]}))


if __name__ == "__main__":
    with torch.no_grad():
        main()
