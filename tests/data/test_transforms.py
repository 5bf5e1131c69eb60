import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon.data.vision import transforms as t

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype="uint8")


def draws(transform, count=40, dtype="uint8"):
    mx.random.seed(0)
    return [transform(mx.nd.array(PIXELS, dtype=dtype)).asnumpy() for _ in range(count)]


def distinct(images):
    return {image.tobytes() for image in images}


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (lambda: [t.ToTensor(), t.Normalize((0, 0.5, 1), 2)], ((PIXELS / 255 - (0, 0.5, 1)) / 2).transpose(2, 0, 1)),
        (lambda: [t.CenterCrop((4, 2))], PIXELS[2:4, 2:6]),
        (lambda: [t.CropResize(1, 2, 3, 4)], PIXELS[2:6, 1:4]),
        (lambda: [t.Resize(12, keep_ratio=True, interpolation=0)], PIXELS.repeat(2, 0).repeat(2, 1)),
        (lambda: [t.Cast(), t.Resize((4, 3))], PIXELS.reshape(3, 2, 4, 2, 3).mean((1, 3))),
        (lambda: [t.Pad((1, 2, 3, 4), fill=9)], np.pad(PIXELS, [(2, 4), (1, 3), (0, 0)], constant_values=9)),
    ],
)
def test_fixed_transforms(steps, expected, hybridized):
    transform = t.Compose(steps())
    for step in transform:
        step.hybridize(hybridized)
    np.testing.assert_allclose(draws(transform, 1)[0], expected, atol=1e-5)


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize(("kind", "axis"), [(t.RandomFlipTopBottom, 0), (t.RandomFlipLeftRight, 1)])
def test_flips_happen_some_of_the_time(kind, axis, hybridized):
    transform = kind()
    transform.hybridize(hybridized)
    assert distinct(draws(transform)) == distinct([PIXELS, np.flip(PIXELS, axis)])


def test_a_random_crop_reaches_every_place():
    assert distinct(draws(t.RandomCrop((7, 5)))) == distinct(PIXELS[y : y + 5, x : x + 7] for y, x in np.ndindex(2, 2))
    resized = draws(t.RandomResizedCrop((5, 4)))
    assert {image.shape for image in resized} == {(4, 5, 3)} and len(distinct(resized)) > 10


def test_brightness_is_one_factor_within_its_range():
    factors = [image.sum() / PIXELS.sum() for image in draws(t.RandomBrightness(0.2), dtype="float32")]
    assert 0.8 <= min(factors) < 0.9 < 1.1 < max(factors) <= 1.2


@pytest.mark.parametrize("quality", ["brightness", "contrast", "saturation", "hue"])
def test_colour_jitter_follows_the_seed_and_stays_near(quality):
    first, second = (draws(t.RandomColorJitter(**{quality: 0.05}), 5, "float32") for _ in range(2))
    assert np.array_equal(first, second) and len(distinct(first)) == 5
    assert np.abs(np.array(first) - PIXELS).mean() < 15
