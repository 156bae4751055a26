"""What the default head is told of boxes, vectorised. Boxes are [n, 4] corners, as fractions of their image."""

import numpy as np
from stored import Array

THINNEST = 1e-3


def sides(boxes: Array) -> Array:
    lengths: Array = np.maximum(boxes[..., 2:] - boxes[..., :2], THINNEST)
    return lengths


def area(boxes: Array) -> Array:
    lengths = sides(boxes)
    areas: Array = lengths[..., 0] * lengths[..., 1]
    return areas


def overlap(first: Array, second: Array) -> Array:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    both: Array = np.maximum(width, 0) * np.maximum(height, 0)
    return both


def iou(first: Array, second: Array) -> Array:
    """[first, second], of boxes in pixels."""
    both = overlap(first[:, None], second)
    ious: Array = both / (area(first)[:, None] + area(second) - both)
    return ious


def describe_boxes(boxes: Array, aspects: Array) -> Array:
    """[n, 8]. An aspect is the logarithm of the image's width over its height."""
    logs = np.log(sides(boxes))
    shape, extent = logs[:, 0] - logs[:, 1] + aspects, 2 * np.sqrt(area(boxes)) - 1
    return np.column_stack([4 * boxes - 2, logs + 1.5, shape, extent])


def describe_pairs(subjects: Array, objects: Array) -> Array:
    """[n, 40]: 18 values for each axis, then overlap and distance."""
    s1, s2, o1, o2 = subjects[:, :2], subjects[:, 2:], objects[:, :2], objects[:, 2:]
    s, o = sides(subjects), sides(objects)
    union = np.maximum(np.maximum(s2, o2) - np.minimum(s1, o1), THINNEST)
    shared, near, far = np.minimum(s2, o2) - np.maximum(s1, o1), o1 - s1, o2 - s2
    shift, inside, over_s, over_o = (o1 + o2 - s1 - s2) / 2, np.maximum(shared, 0), np.log(union / s), np.log(union / o)
    # This is rounded as relcache rounds it, which shows in the direction where two centres all but coincide.
    distance = np.linalg.norm((o1 + o2 - (s1 + s2)) / 2, axis=1, keepdims=True) + 1e-6
    axes = [np.arcsinh(shift / s), np.arcsinh(shift / o), over_s - over_o, over_s, over_o]
    axes += [4 * shift, 1.5 * shift / distance, 4 * np.abs(shift) / union - 1]
    axes += [2 * near / union, 2 * far / union, np.arcsinh(10 * near), np.arcsinh(10 * far)]
    axes += [2 * (o1 - s2) / union, 2 * (o2 - s1) / union, 2 * inside / s - 1, 2 * inside / o - 1]
    axes += [3 * shared / union, np.arcsinh(20 * shared)]
    both, s, o = inside.prod(1), s.prod(1), o.prod(1)
    whole = [4 * both / (s + o - both), 3 * both / s - 1, 3 * both / o - 1, 4 * distance - 1]
    return np.column_stack([np.stack(axes, 2).reshape(-1, 2 * len(axes)), *whole])


def standing(boxes: Array, scores: Array, labels: Array) -> Array:
    """[n, 12]: how each of an image's detections stands among the others."""
    scores, areas, both = scores.clip(1e-6, 1 - 1e-6), area(boxes), overlap(boxes[:, None], boxes)
    better, alike = scores > scores[:, None], labels == labels[:, None]
    rivals, larger = better & alike, alike & (areas > areas[:, None])
    ious, of_mine, of_theirs = both / (areas[:, None] + areas - both), both / areas[:, None], both / areas
    values = [np.log(scores / (1 - scores)) + 2, np.log1p(rivals.sum(1)), np.log1p(better.sum(1)) - 2]
    values += [np.log(alike.sum(1)), np.log((alike * scores).max(1) / scores)]
    values += [3 * (better * ious).max(1), 3 * (rivals * ious).max(1)]
    values += [2 * (rivals * of_mine).max(1), 2 * (rivals * of_theirs).max(1)]
    values += [np.log1p(larger.sum(1)), np.log1p(of_theirs @ scores), np.log1p(of_mine @ scores)]
    return np.array(values, np.float32).T
