"""`ImageDetRecordIter`: its rows of labels are MXNet's, and its boxes follow the image."""

import numpy as np
import pytest

import hybrid as mx

pytest.importorskip("cv2")

RED = [1, 0.2, 0.25, 0.6, 0.75]


def records(folder, labels, **options):
    image = np.full((40, 60, 3), 60, np.uint8)
    image[10:30, 12:36] = 0, 0, 250
    writer = mx.recordio.MXRecordIO(path := str(folder / "boxes.rec"), "w")
    for number, label in enumerate(labels):
        writer.write(mx.recordio.pack_img(mx.recordio.IRHeader(0, label, number, 0), image, img_fmt=".png"))
    writer.close()
    return mx.io.ImageDetRecordIter(path_imgrec=path, batch_size=len(labels), data_shape=(3, 32, 32), **options)


@pytest.mark.parametrize(("mode", "rows"), [("force", 32), ("fit", 21), ("shrink", 21)])
def test_rows_are_those_of_mxnet(tmp_path, mode, rows):
    batch = records(tmp_path, [[2, 5, *RED], [3, 5, 9]], resize_mode=mode, mean_r=10, std_r=0, std_g=2).next()
    expected = [[3, rows, 32, 7, 2, 5, *RED], [3, rows, 32, 3, 3, 5, 9, -1, -1, -1, -1]]
    np.testing.assert_allclose(batch.label[0].asnumpy(), expected, 1e-6)
    assert batch.data[0][0, :, 0, 0].asnumpy().tolist() == [50, 30, 60]


@pytest.mark.parametrize("emit", ["center", "overlap"])
def test_boxes_follow_the_image(tmp_path, emit):
    moves = {"rand_mirror_prob": 0.5, "rand_pad_prob": 0.5, "max_pad_scale": 2, "rand_crop_prob": 0.8}
    crops = {"num_crop_sampler": 2, "min_crop_scales": 0.4, "min_crop_overlaps": [0.1, 0.5], "crop_emit_mode": emit}
    shapes = {"min_crop_aspect_ratios": 0.5, "max_crop_aspect_ratios": 2}
    batch = records(tmp_path, [[2, 5, *RED]] * 24, seed=0, **moves, **crops, **shapes).next()
    boxes = batch.label[0].asnumpy()[:, 7:]
    for image, box in zip(batch.data[0].asnumpy(), boxes, strict=True):
        ys, xs = np.nonzero(image[0] - image[1] > 125)
        np.testing.assert_allclose([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], box * 32, atol=1)
    assert len(np.unique(boxes, axis=0)) > 12


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        (3, {}, "the label of record 0 of .*boxes.rec"),
        ([2, 5, *RED, 0], {}, "whole objects"),
        ([2, 5, *RED], {"label_pad_width": 6}, "more than label_pad_width"),
        ([2, 5, *RED], {"rand_mirror": True}, "rand_mirror"),
        ([2, 5, *RED], {"min_crop_scales": [0.1, 0.2]}, "the number of min_crop_scales"),
    ],
)
def test_what_does_not_fit_is_named(tmp_path, label, options, message):
    with pytest.raises((ValueError, mx.MXNetError), match=message):
        records(tmp_path, [label], **options).next()
