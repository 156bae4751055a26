"""Saves OWL-ViT B/32 and DETR-R50 with seeded random weights, which take as long to run and need no download."""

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
    owlvit = transformers.OwlViTConfig(
        text_config={"vocab_size": len(tokens), "max_position_embeddings": PROMPT_TOKENS}
    )
    processor = transformers.OwlViTProcessor(transformers.OwlViTImageProcessor(), tokenizer)
    save(folder / "owlvit", transformers.OwlViTForObjectDetection(owlvit), processor)

    backbone = {"model_type": "resnet", "out_features": ["stage4"]}
    detr = transformers.DetrConfig.from_dict({"backbone_config": backbone, "num_labels": 91})
    save(folder / "detr", transformers.DetrForObjectDetection(detr), transformers.DetrImageProcessor())
    print(json.dumps({"checkpoints": ["owlvit", "detr"]}))


if __name__ == "__main__":
    with torch.no_grad():
        main()
