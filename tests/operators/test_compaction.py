"""Unique and NonMaxSuppression, whose results have a length that depends on their data."""

import numpy as np
import pytest

from support import reference
from support.graph import Graph
from support.provider import raises


def unique(x, axis, is_sorted):
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if is_sorted else np.argsort(firsts)
    inverse = np.argsort(order)[inverse.ravel()]
    return values.take(order, axis or 0), firsts[order], inverse, counts[order]


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.uint64, np.int8])
@pytest.mark.parametrize(("axis", "is_sorted"), [(None, 1), (None, 0), (0, 0), (-2, 1)])
def test_unique(brolly, dtype, axis, is_sorted):
    graph = Graph()
    x = graph.input(np.zeros((1, 1, 2), dtype))
    outputs = graph.node("Unique", x, outputs=4, sorted=is_sorted, axis=axis)
    session = brolly.session(graph.model(*outputs))
    for shape, reach in ((150, 1, 2), 4), ((2, 37, 2), 1), ((1, 1, 2), 99), ((0, 0, 2), 1):
        array = graph.rng.integers(-reach, reach, shape).astype(dtype)
        results = brolly.run(session, {x: array})
        if array.size == 0:
            assert [y.size for y in results] == [0] * 4
            continue
        for ours, theirs in zip(results, unique(array, axis, is_sorted), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_two_zeros_are_one_value_and_so_is_nan(brolly, dtype):
    graph = Graph()
    x = graph.input(np.array([np.nan, 0, -np.inf, -0.0, -np.nan, 1e-40], dtype))
    counts = graph.node("Unique", x, outputs=4)[3]
    graph.check(brolly, counts, expected=[np.array([1, 2, 1, 2])])


def draw_detections(rng, images, classes, count, has_centres):
    """Whole coordinates in any order, and scores of which many tie."""
    centres, sizes = (
        rng.integers(0, 40, (images, count, 2)),
        rng.integers(-1, 9, (images, count, 2)),
    )
    boxes = (centres, sizes) if has_centres else (centres + sizes, centres - sizes)
    scores = rng.integers(-20, 100, (images, classes, count)) / 100
    return np.concatenate(boxes, axis=2).astype(np.float32), scores.astype(np.float32)


@pytest.mark.parametrize("has_centres", [0, 1])
@pytest.mark.parametrize("has_threshold", [False, True])
def test_non_max_suppression(brolly, has_centres, has_threshold):
    graph = Graph()
    names = [graph.input(x, [None] * 3) for x in draw_detections(graph.rng, 1, 1, 1, 0)]
    numbers = np.array([0]), np.float32([0]), np.float32([0])
    names += map(graph.input, numbers[: 2 + has_threshold])
    model = graph.model(graph.node("NonMaxSuppression", *names, center_point_box=has_centres))
    session, expected = brolly.session(model), reference.session(model)
    for shape, most, iou, score in [
        ((2, 3, 90), 7, 0.25, 0.5),
        ((1, 1, 1300), 2**62, 0.3, -0.1),
        ((1, 2, 33), 40, 0, 0.2),
        ((1, 2, 33), 40, 1, 2),
        ((1, 2, 33), 0, 0.5, 0),
        ((1, 2, 0), 5, 0.5, 0),
    ]:
        arrays = draw_detections(graph.rng, *shape, has_centres)
        arrays += np.array([most]), np.float32([iou]), np.float32([score])
        feeds = dict(zip(names, arrays, strict=False))
        [ours], [theirs] = brolly.run(session, feeds), expected.run(None, feeds)
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_chain_of_boxes_that_each_overlap_the_next(brolly):
    graph = Graph()
    starts = np.arange(100, dtype=np.float32)
    boxes = np.stack([starts, 0 * starts, starts + 2, 0 * starts + 1], axis=1)[None]
    operands = graph.input(boxes), graph.input(-starts[None, None]), [999], np.float32([0.1])
    kept = np.array([[0, 0, box] for box in range(0, 100, 2)])
    graph.check(brolly, graph.node("NonMaxSuppression", *operands), expected=[kept])


def test_a_detector_gathers_what_it_keeps(brolly):
    graph = Graph()
    boxes, scores = map(graph.input, draw_detections(graph.rng, 1, 4, 200, 0))
    kept = graph.node("NonMaxSuppression", boxes, scores, [10], np.float32(0.5), np.float32(0.8))
    found = graph.node("Gather", boxes, graph.node("Gather", kept, 2, axis=1), axis=1)
    graph.check(brolly, found, graph.node("GatherND", scores, kept))


@pytest.mark.parametrize(
    ("count", "iou", "message"), [(5, 0.5, "boxes has shape"), (6, 1.5, "iou_threshold is 1.5")]
)
def test_malformed_suppression(brolly, count, iou, message):
    graph = Graph()
    operands = graph.random_input(1, count, 4), graph.random_input(1, 2, 6), [3], np.float32([iou])
    session = brolly.session(graph.model(graph.node("NonMaxSuppression", *operands)))
    with raises(f"NonMaxSuppression node 'node0'.*{message}"):
        session.run(None, graph.feeds)
