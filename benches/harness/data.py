"""The photos, scenes, checkpoints and caches that the measurements share."""

import hashlib
import itertools
import json
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .bench import Bench
from .process import Failed, Unavailable

Scene = dict[str, Any]

# The shape of VG150's test split.
SCENES = 26_446
CLASSES = [f"class {number}" for number in range(150)]
PREDICATES = [f"predicate {number}" for number in range(50)]
HUB = {"owlvit": "google/owlvit-base-patch32", "detr": "facebook/detr-resnet-50", "dinov2": "facebook/dinov2-small"}


def write_lines(path: Path, lines: Iterable[Scene]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def read_lines(path: Path) -> tuple[Scene, list[Scene]]:
    header, *scenes = map(json.loads, path.read_text().splitlines())
    return header, scenes


def tag(dataset: Path | None) -> str:
    """Keeps apart what was made from different datasets."""
    return hashlib.sha256(bytes(dataset.resolve())).hexdigest()[:8] if dataset else "generated"


def random_box(draw: random.Random, width: float, height: float) -> list[float]:
    x, y, wide, high = 0.8 * draw.random(), 0.8 * draw.random(), draw.uniform(0.1, 1), draw.uniform(0.1, 1)
    corners = width * x, height * y, width * (x + (1 - x) * wide), height * (y + (1 - y) * high)
    return [round(corner, 1) for corner in corners]


def random_scene(number: int, width: int, height: int) -> Scene:
    """About seven objects and seven relations, with a long tail of sizes and of names."""
    draw = random.Random(number)

    def name(names: list[str]) -> str:
        return names[int((len(names) + 1) ** draw.random()) - 1]

    count = min(2 + int(draw.gammavariate(1.3, 4.4)), 45)
    objects = [{"label": name(CLASSES), "box": random_box(draw, width, height)} for _ in range(count)]
    pairs = draw.sample(
        list(itertools.permutations(range(count), 2)), max(1, round(count * draw.uniform(0.5, 1.4) - 0.3))
    )
    relations = [{"subject": s, "predicate": name(PREDICATES), "object": o} for s, o in pairs]
    about = {"image": f"{number:06}.jpg", "split": "test", "width": width, "height": height}
    return about | {"objects": objects, "relations": relations}


def annotations(bench: Bench, dataset: Path | None, count: int, width: int, height: int) -> Path:
    """A dataset as JSON Lines, or else `count` generated scenes."""
    if dataset:
        return bench.kept(
            f"{tag(dataset)}.jsonl", lambda path: bench.relcache("inspect", dataset, "--quick", "--export", path)
        )
    header = {"classes": CLASSES, "predicates": PREDICATES}
    generated = (random_scene(number, width, height) for number in range(count))
    return bench.kept(f"generated-{count}-{width}.jsonl", lambda path: write_lines(path, [header, *generated]))


def scenes(bench: Bench) -> Path:
    return annotations(bench, bench.options.scenes, SCENES, 500, 375)


def paint(scene: Scene, path: Path) -> None:
    """Coloured boxes under grain, which takes about as long to decode as a photograph."""
    try:
        from PIL import Image
    except ModuleNotFoundError as error:
        raise Unavailable("Python has no Pillow") from error
    draw, size = random.Random(scene["image"]), (scene["width"], scene["height"])
    picture = Image.new("RGB", size, "grey")
    for thing in scene["objects"]:
        x1, y1, x2, y2 = map(round, thing["box"])
        picture.paste(tuple(draw.randbytes(3)), (x1, y1, x2, y2))
    grain = Image.frombytes("RGB", size, draw.randbytes(3 * size[0] * size[1]))
    Image.blend(picture, grain, 0.1).save(path, quality=85)


def photos(bench: Bench) -> Path:
    """A folder with three datasets: `few.jsonl`, `timed.jsonl`, and `more.jsonl`, which is both."""
    dataset, few = bench.options.photos, bench.options.warm_photos
    count = few + bench.options.timed_photos

    def make(folder: Path) -> None:
        header, found = read_lines(annotations(bench, dataset, count, 640, 480))
        if len(found) < count:
            raise Failed(f"{dataset} has {len(found)} photos, and --warm-photos and --timed-photos ask for {count}")
        folder.mkdir()
        root = dataset and (dataset if dataset.is_dir() else dataset.parent).resolve()
        chosen = [scene | {"image": f"{number:06}{Path(scene['image']).suffix}"} for number, scene in enumerate(found)]
        for scene, original in zip(chosen[:count], found, strict=False):
            if not root:
                paint(scene, folder / scene["image"])
            elif source := next(root.rglob(original["image"]), None):
                (folder / scene["image"]).write_bytes(source.read_bytes())
            else:
                raise Failed(f"{original['image']} is nowhere under {root}")
        for name, part in (("few", chosen[:few]), ("timed", chosen[few:count]), ("more", chosen[:count])):
            write_lines(folder / f"{name}.jsonl", [header | {"exif": "ignore"}, *part])

    return bench.kept(f"photos-{tag(dataset)}-{few}-{count}", make)


def detector(bench: Bench, architecture: str) -> str:
    """One that is not in `HUB` always has random weights."""
    if architecture in HUB and not bench.options.random_weights:
        return HUB[architecture]
    return str(bench.kept("checkpoints", lambda path: bench.peer("random_checkpoints", path)) / architecture)


def cache(bench: Bench, images: int, *flags: str) -> Path:
    """The scenes, repeated up to so many images, with random features."""
    return bench.kept(
        f"cache-{tag(bench.options.scenes)}-{images}{''.join(flags)}",
        lambda path: bench.relcache("measure", "fill", scenes(bench), "--cache", path, "--images", images, *flags),
    )


def shards(folder: Path) -> list[Path]:
    return sorted((folder / "shards").glob("*.safetensors"))


def warm_cache(bench: Bench, images: int, *flags: str) -> Path:
    """The same, with its shards in the page cache."""
    folder = cache(bench, images, *flags)
    for shard in shards(folder):
        shard.read_bytes()
    return folder
