"""The fields of the registry fit the operators that they describe."""

from hybrid._ops import OPERATORS

EVERY = sorted(set(OPERATORS.values()), key=lambda operator: operator.name)


def test_facts_name_inputs_that_exist():
    for operator in EVERY:
        if not operator.variadic:
            assert {*operator.weights, *operator.shape_only, *operator.initializers} <= {*operator.inputs}, operator
        assert {*operator.auxiliary} <= {*operator.inputs}, operator
        if operator.written_as and operator.auxiliary:
            assert operator.restored_when_read, operator


def test_weights_that_stay_packed_come_last():
    packing = [operator for operator in EVERY if operator.packs_weights]
    assert packing
    for operator in packing:
        assert operator.inputs[-len(operator.weights) :] == list(operator.weights), operator


def test_twins_name_each_other():
    forwards = {(operator.name, operator.same_shape_twin) for operator in EVERY if operator.same_shape_twin}
    assert ("broadcast_add", "elemwise_add") in forwards
    assert forwards == {(operator.broadcasting_twin, operator.name) for operator in EVERY if operator.broadcasting_twin}


def test_an_operator_with_bodies_says_what_feeds_them():
    assert [found for found in EVERY if found.body_inputs] == [found for found in EVERY if "subgraphs" in found.kinds]
