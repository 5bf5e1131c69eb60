import json
import math

import numpy as np
import pytest

import hybrid as mx
import training_reference as reference
from hybrid import metric, nd


@pytest.mark.parametrize("case", reference.METRICS)
def test_metrics_give_mxnets_values(case):
    name, value, count = json.loads(reference.RESULTS.read_text())[case]
    assert reference.run_metric(mx, case) == [name, pytest.approx(value, rel=1e-5), count]


@pytest.mark.parametrize("case", reference.METRICS)
def test_a_config_makes_the_same_metric(case):
    config = metric.create(case.split()[0], **reference.METRICS[case]).get_config()
    again = metric.create(json.dumps(config))
    assert again.get_config() == config
    assert math.isnan(again.get()[1])


def test_global_figures_outlast_a_local_reset():
    both = metric.create(["acc", metric.F1(average="micro")])
    both.update(nd.array([1, 1]), nd.array([[0, 1], [0, 1]]))
    both.reset_local()
    both.update(nd.array([1, 1]), nd.array([[1, 0], [1, 0]]))
    assert both.get() == (["accuracy", "f1"], [0, 0])
    assert both.get_global_name_value() == [("accuracy", 0.5), ("f1", pytest.approx(2 / 3))]


def test_a_function_is_a_metric_of_the_named_outputs():
    custom = metric.create(lambda label, pred: (abs(label - pred).sum(), len(label)), output_names=["b"])
    custom.update_dict({"y": nd.zeros(2)}, {"a": nd.zeros(2), "b": nd.array([1, 2])})
    assert custom.get() == ("custom(<lambda>)", 1.5)


@pytest.mark.parametrize(
    ("name", "labels", "message"), [("acc", [0], "length"), ("ce", [0, 1, 2], "2 classes"), ("f1", [0, 1, 2], "two")]
)
def test_labels_that_do_not_fit_are_refused(name, labels, message):
    with pytest.raises(ValueError, match=message):
        metric.create(name).update(nd.array(labels), nd.array(np.full((3, 2), 0.5)))
