import logging
import os
import pickle
import re

import pytest

import hybrid as mx


@pytest.fixture
def shapes():
    """A base class of its own, with a subclass that is registered under two names."""

    class Shape:
        def __init__(self, size=1):
            self.size = size

    @mx.registry.get_register_func(Shape, "shape")
    @mx.registry.get_alias_func(Shape, "shape")("Round")
    class Disc(Shape):
        pass

    return Shape, Disc, mx.registry.get_create_func(Shape, "shape")


def test_a_registry_creates_from_every_spelling(shapes):
    base, disc, create = shapes
    assert mx.registry.get_registry(base) == {"disc": disc, "round": disc}
    made = [create("DISC", 2), create(shape="round", size=2), create({"shape": "disc", "size": 2}), create(disc(2))]
    made += [create('["disc", {"size": 2}]'), create('{"shape": "disc", "size": 2}')]
    assert {(type(shape), shape.size) for shape in made} == {(disc, 2)}


def test_a_registry_says_what_is_wrong(shapes):
    base, disc, create = shapes
    with pytest.raises(ValueError, match="no shape is named 'square'; there are disc, round"):
        create("square")
    with pytest.raises(TypeError, match="already built"):
        create(disc(), size=2)
    with pytest.raises(TypeError, match="not a subclass of Shape"):
        mx.registry.get_register_func(base, "shape")(int)
    with pytest.warns(UserWarning, match="replaces the shape named 'disc'"):
        mx.registry.get_register_func(base, "shape")(base, "disc")


def test_initializers_and_metrics_are_in_the_registry():
    assert mx.registry.get_registry(mx.init.Initializer)["xavier"] is mx.init.Xavier
    assert mx.registry.get_registry(mx.metric.EvalMetric)["acc"] is mx.metric.Accuracy
    assert pickle.loads(pickle.dumps(mx.metric.register)) is mx.metric.register


def test_log_lines(capsys, tmp_path):
    for _ in range(2):
        logger = mx.log.get_logger("test_log_lines", level=mx.log.INFO)
    logger.info("%d epochs", 3)
    logger.debug("unseen")
    place = rf"{os.getpid()} \S+:test_log_lines:\d+"
    assert re.fullmatch(rf"I\d{{4}} \d\d:\d\d:\d\d {place}\] 3 epochs\n", capsys.readouterr().err)
    filed = mx.log.get_logger("test_log_file", tmp_path / "log")
    filed.warning("bare")
    filed.handlers[0].close()
    assert (tmp_path / "log").read_text() == "bare\n" and mx.log.get_logger() is logging.root


def test_the_bulk_size_is_remembered():
    with mx.engine.bulk(4):
        assert mx.engine.set_bulk_size(5) == 4
    assert mx.engine.set_bulk_size(0) == 0


def test_features():
    features = mx.runtime.Features()
    assert features.is_enabled("opencv") and not features.is_enabled("CUDA") and repr(features["CUDA"]) == "✖ CUDA"
    with pytest.raises(RuntimeError, match="no feature 'warp'"):
        features.is_enabled("warp")
