import math

import numpy as np
import pytest
import tensorflow as tf

from tfdist.data import augment
from tfdist.data.draws import DRAWS
from tfdist.spec.run_spec import RunSpec
from tfdist.study.workload_checks import check_augmentation
from tfdist.util.errors import InputError


def draws(count):
    values = np.random.default_rng(0).random((count, DRAWS), np.float32)
    values[0], values[1] = 0, np.nextafter(np.float32(1), np.float32(0))
    return values


@pytest.mark.parametrize("side", [1, 4, 5, 12])
def test_cutout_is_a_clipped_square_around_any_pixel(side):
    rows = draws(600)
    found = augment.cut_out(tf.ones((600, 7, 9, 2)), tf.constant(rows), side).numpy()
    centres = [(int(float(row[4]) * 7), int(float(row[5]) * 9)) for row in rows]
    assert len(set(centres)) == 7 * 9
    for (y, x), image in zip(centres, found, strict=True):
        top, left = y - side // 2, x - side // 2
        expected = np.ones((7, 9, 2))
        expected[max(top, 0) : top + side, max(left, 0) : left + side] = 0
        assert (image == expected).all()


@pytest.mark.parametrize("size", [(375, 500), (1, 1), (3, 900), (4000, 3000)])
def test_random_boxes_follow_the_usual_rule(size):
    rows = draws(300)
    boxes = augment.random_boxes(tf.constant([size] * 300), tf.constant(rows)).numpy()
    assert (boxes[:, :2] >= 0).all()
    assert (boxes[:, 2:] >= 1).all()
    assert (boxes[:, :2] + boxes[:, 2:] <= size).all()
    for row, box in zip(rows.astype(float), boxes, strict=True):
        expected = (min(size[0], size[1] * 4 / 3), min(size[1], size[0] * 4 / 3))
        for share, turn in zip(row[6:16], row[16:26], strict=True):
            area, aspect = math.prod(size) * (0.08 + 0.92 * share), 0.75 * (16 / 9) ** turn
            height, width = math.sqrt(area / aspect), math.sqrt(area * aspect)
            if round(height) <= size[0] and round(width) <= size[1]:
                expected = (max(height, 1), max(width, 1))
                break
        assert box[2:] == pytest.approx(expected, abs=0.75)


def test_the_central_box_is_224_of_an_image_resized_to_256():
    boxes = augment.central_boxes(tf.constant([[256, 341], [1024, 512]]), (224, 224), 224 / 256)
    assert boxes.numpy().tolist() == [[16, 58, 224, 224], [288, 32, 448, 448]]


def test_a_resized_crop_of_a_batch_runs_from_corner_to_corner_of_its_box():
    rows = tf.constant(draws(50))
    places = np.stack(np.mgrid[1:21, 1:31], -1).astype("float32")
    found = augment.resized_crop(tf.constant([places] * 50), rows, (8, 8)).numpy()
    boxes = augment.random_boxes(tf.constant([(20, 30)] * 50), rows).numpy()
    for image, (top, left, height, width), row in zip(found, boxes, rows.numpy(), strict=True):
        image = image[:, ::-1] if row[2] >= 0.5 else image
        corners = [top + 1, left + 1, top + height, left + width]
        assert [*image[0, 0], *image[-1, -1]] == pytest.approx(corners, abs=1e-3)


@pytest.mark.parametrize("target", [(8, 8), (31, 5), (1, 4)])
def test_the_warp_that_gpus_use_gives_the_crop_that_cpus_do(target):
    generator = np.random.default_rng(0)
    images = generator.random((40, 13, 20, 3), np.float32)
    ends = generator.random((40, 4), np.float32)  # about half are mirrored
    expected = tf.image.crop_and_resize(images, ends, range(40), target)
    found = augment.warp_boxes(tf.constant(images), tf.constant(ends), target)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_augmentation_that_would_do_nothing_or_leave_nothing_is_refused():
    with pytest.raises(InputError, match="would all be the same"):
        check_augmentation(RunSpec(augment_copies=2))
    check_augmentation(RunSpec(augment_copies=2, cutout=14), (8, 8, 1))
    with pytest.raises(InputError, match="blank the whole"):
        check_augmentation(RunSpec(cutout=15), (8, 8, 1))
