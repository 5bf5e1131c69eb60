import json

import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon.data import DataLoader, vision

PIXELS = np.arange(8 * 8 * 3, dtype="uint8").reshape(8, 8, 3)
PNG = mx.recordio.pack_img((0, 0, 0, 0), PIXELS, img_fmt=".png")[24:]


def test_record_iterators(tmp_path):
    path = tmp_path / "a.rec"
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", path, "w") as writer:
        for n in range(3):
            writer.write_idx(n, mx.recordio.pack((0, [2, 5, n, 0.1, 0.1, 0.9, 0.9], n, 0), PNG))
    assert (vision.ImageRecordDataset(path)[2][0].asnumpy() == PIXELS[..., ::-1]).all()
    options = {"batch_size": 2, "data_shape": (3, 8, 8), "path_imgrec": path}
    _, last = mx.io.PrefetchingIter(mx.io.ImageRecordIter(label_width=7, **options))
    assert last.pad == 1 and (last.data[0].asnumpy() == PIXELS[..., ::-1].transpose(2, 0, 1)).all()
    _, last = mx.image.ImageDetIter(rand_crop=1, rand_pad=1, rand_mirror=True, hue=0.1, contrast=0.1, **options)
    assert last.label[0].asnumpy()[:, 0, 0].tolist() == [2, 0]


def test_folders_and_coco(tmp_path):
    (tmp_path / "cat").mkdir()
    for name, content in {"a.PNG": PNG, "b.JPG": b"junk", ".DS_Store": b""}.items():
        (tmp_path / "cat" / name).write_bytes(content)
    folder = vision.ImageFolderDataset(tmp_path)
    assert len(folder) == 2 and folder[0][0].shape == (8, 8, 3)
    with pytest.raises(mx.MXNetError, match=r"b\.JPG"):
        folder[1]
    coco = {
        "images": [{"id": n, "file_name": "cat/a.PNG"} for n in (1, 2)],
        "categories": [{"id": 7, "name": "cat"}],
        "annotations": [{"image_id": 2, "category_id": 7, "bbox": [1, 2, 3, 4]}],
    }
    (tmp_path / "a.json").write_text(json.dumps(coco), "utf-8-sig")
    [(_, boxes)] = DataLoader(
        vision.COCODetection(tmp_path, tmp_path / "a.json"), 2, batchify_fn=vision.detection_batchify_fn
    )
    assert boxes.asnumpy().tolist() == [[[-1] * 5], [[1, 2, 4, 6, 0]]]
