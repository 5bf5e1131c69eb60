"""No image is lost, mislabelled or turned on its way from a list, records or COCO annotations."""

import json
import os
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon.data import vision

STORED = np.zeros((16, 32, 3), np.uint8)
STORED[:, :16] = 255
JPEG = cv2.imencode(".jpg", STORED)[1].tobytes()


def oriented(orientation):
    exif = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x112, 3, 1, orientation, 0)
    return JPEG[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + JPEG[2:]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.jpg").write_bytes(JPEG)
    write("a", [0, 1, 2])


def write(stem, values, keys=None, ids=None, image=JPEG):
    with mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w") as writer:
        for at, label in enumerate(values):
            writer.write_idx(keys[at] if keys else at, mx.recordio.pack((0, label, ids[at] if ids else at, 0), image))


def records(**options):
    return mx.io.ImageRecordIter(**{"path_imgrec": "a.rec", "data_shape": (3, 16, 16), "batch_size": 1} | options)


def images(**options):
    return mx.image.ImageIter(1, (3, 16, 16), **options)


def labels(batches):
    found = [label for batch in batches for label in batch.label[0].asnumpy().tolist()]
    batches.reset()
    return found


def test_several_record_files():
    write("b", [3])
    os.remove("a.jpg")
    assert labels(records(path_imgrec=".")) == [0, 1, 2, 3]
    assert labels(records(path_imgrec="b.rec;a.rec")) == [3, 0, 1, 2]
    assert labels(records(path_imgrec=".", num_parts=2, part_index=1)) == [2, 3]
    with pytest.raises(mx.MXNetError, match="index of one file"):
        records(path_imgrec=".", path_imgidx="a.idx")


@pytest.mark.parametrize("shuffle", [False, True])
def test_rounded_epochs_use_every_sample_equally_often(shuffle):
    batches = records(batch_size=2, shuffle=shuffle, seed=0)
    first, second = labels(batches), labels(batches)
    assert (len(first), len(second)) == (4, 2)
    assert sorted(first[:3]) == sorted(first[3:] + second) == [0, 1, 2]


def test_a_list_that_repeats_an_id():
    Path("a.lst").write_text("0\t5\ta.jpg\n0\t6\ta.jpg\n")
    assert labels(images(path_imglist="a.lst")) == [5, 6]
    with pytest.raises(mx.MXNetError, match="repeats the id 0"):
        records(path_imglist="a.lst")


@pytest.mark.parametrize("line", ["{}\t{}\tmy cat.jpg\r\n", "{} {} a.jpg\n", "{}\t{}\n"])
def test_a_list_labels_records(line):
    Path("a.lst").write_text("".join(line.format(key, key + 10) for key in (2, 1, 0)))
    write("a", [0, 0, 0], ids=[1, 2, 0])
    assert labels(records(path_imgidx="a.idx", path_imglist="a.lst")) == [11, 12, 10]
    assert labels(images(path_imgrec="a.rec", path_imgidx="a.idx", path_imglist="a.lst")) == [10, 11, 12]


def test_an_index_that_repeats_a_key():
    write("a", [0, 1, 2], keys=[7, 7, 8])
    assert labels(records(path_imgidx="a.idx")) == [0, 1, 2]
    assert labels(images(path_imgrec="a.rec", path_imgidx="a.idx")) == [0, 1, 2]
    assert [label for _, label in vision.ImageRecordDataset("a.rec")] == [0, 1, 2]
    with pytest.warns(UserWarning, match="repeats keys"):
        assert mx.recordio.unpack(mx.recordio.MXIndexedRecordIO("a.idx", "a.rec", "r").read_idx(7))[0].label == 1


def test_an_index_in_another_order_and_spelling():
    Path("a.idx").write_text("\n".join(Path("a.idx").read_text().replace("\t", " ").splitlines()[::-1]))
    assert labels(records(path_imgidx="a.idx")) == [0, 1, 2]
    assert labels(images(path_imgrec="a.rec", path_imgidx="a.idx")) == [2, 1, 0]


def test_an_index_that_does_not_fit_its_records():
    index, content = Path("a.idx").read_text(), Path("a.rec").read_bytes()
    Path("a.rec").write_bytes(content[:-4])
    with pytest.raises(mx.MXNetError, match="cut short"):
        vision.ImageRecordDataset("a.rec")
    Path("a.rec").write_bytes(content * 2)
    with pytest.warns(UserWarning, match="not read"):
        assert len(vision.ImageRecordDataset("a.rec")) == 3
    Path("a.idx").write_text(index * 2)
    with pytest.raises(mx.MXNetError, match="new index"):
        records(path_imgidx="a.idx")


@pytest.mark.parametrize(
    "read",
    [
        lambda: images(path_imglist="none.idx"),
        lambda: images(imglist=[]),
        lambda: images(imglist=[], path_imgrec="a.rec"),
        lambda: records(path_imglist="none.idx"),
        lambda: records(path_imgidx="none.idx"),
        lambda: records(path_imgrec="none.rec"),
        lambda: vision.ImageRecordDataset("none.rec"),
        lambda: coco(images=[], annotations=[]),
    ],
)
def test_nothing_to_read_is_an_error(read):
    write("none", [])
    with pytest.raises((mx.MXNetError, ValueError), match="is empty"):
        read()


def test_a_pipe_is_not_taken_for_an_empty_file():
    os.mkfifo("pipe.rec")
    with pytest.raises(mx.MXNetError, match="a pipe"):
        mx.recordio.MXRecordIO("pipe.rec", "r")


def test_skipped_files_are_reported():
    Path("cat").mkdir()
    for name in "a.jpg", "b.webp", ".hidden":
        Path("cat", name).write_bytes(JPEG)
    with pytest.warns(UserWarning, match=r"skipped 1 .*b\.webp"):
        assert len(vision.ImageFolderDataset(".")) == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_the_record_iterator_turns_a_photograph_upright(channels):
    write("a", [0], image=oriented(6))
    image = next(records(data_shape=(channels, 32, 16))).data[0].asnumpy()[0]
    assert image[:, :16].min() > 200 and image[:, 16:].max() < 50
    assert mx.image.imdecode(oriented(6)).shape == STORED.shape


def coco(size=None, upright=True, **sections):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"} | dict(zip(("width", "height"), size or (), strict=False))],
        "categories": [{"id": 1, "name": "cat"}],
    }
    Path("a.json").write_text(json.dumps(document | sections))
    return vision.COCODetection(".", "a.json", upright=upright)


@pytest.mark.parametrize(
    ("orientation", "size", "upright", "turns"),
    [
        (6, (16, 32), True, -1),
        (6, ("16", 32.0), False, -1),
        (6, (32, 16), True, 0),
        (8, None, True, 1),
        (8, (0, 0), False, 0),
        (3, (32, 16), True, 2),
        (3, (32, 16), False, 0),
    ],
)
def test_a_coco_image_lies_as_its_boxes_do(orientation, size, upright, turns):
    Path("a.jpg").write_bytes(oriented(orientation))
    np.testing.assert_allclose(coco(size, upright)[0][0].asnumpy(), np.rot90(STORED, turns), atol=8)


def test_coco_reports_what_does_not_fit():
    with pytest.raises(mx.MXNetError, match=r"a\.jpg.*\(32, 16\).*\(64, 32\)"):
        coco((64, 32))[0]
    with pytest.warns(UserWarning, match="1 boxes without area"):
        assert not coco(annotations=[{"image_id": 1, "category_id": 1, "bbox": [4, 4, -2, 2]}])[0][1].size
