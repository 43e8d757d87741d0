"""Device packing against placing one device at a time."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tests.properties.seeded import seeded
from tfdist.launch.placement import fill_nodes, spread
from tfdist.spec.run_spec import make_spec
from tfdist.spec.strategies import STRATEGIES

clusters = st.lists(st.integers(1, 8), min_size=1, max_size=6)


def packed(slots, family="horovod", **options):
    spec = make_spec(options)
    return spread(spec, STRATEGIES[family].topology, "gpu", *fill_nodes(spec, slots), slots)


def in_order(slots, devices):
    seats = [node for node, count in enumerate(slots) for _ in range(count)]
    return list(Counter(seats[:devices]).values())


def in_turn(nodes, devices):
    return list(Counter(device % nodes for device in range(devices)).values())


@seeded(60)
@given(clusters, st.data())
def test_nodes_fill_in_order_and_multiworker_evens_them_out(slots, data):
    devices = data.draw(st.integers(1, sum(slots)))
    expected = in_order(slots, devices)
    assert packed(slots, devices=devices) == expected
    assert packed(slots, "multiworker", devices=devices) == in_turn(len(expected), devices)


@seeded(40)
@given(st.integers(1, 6), st.integers(1, 8), st.data())
def test_devices_per_node_is_a_cap_and_with_nodes_a_product(nodes, each, data):
    slots = [8] * nodes
    devices = data.draw(st.integers(1, nodes * each))
    assert packed(slots, nodes=nodes, devices_per_node=each) == [each] * nodes
    expected = in_order([each] * nodes, devices)
    assert packed(slots, devices=devices, devices_per_node=each) == expected


@seeded(40)
@given(clusters, st.data())
def test_nodes_that_are_asked_for_are_all_used(slots, data):
    nodes = data.draw(st.integers(1, len(slots)))
    devices = data.draw(st.integers(nodes, nodes * min(slots)))
    assert packed(slots, nodes=nodes) == slots[:nodes]
    assert packed(slots, nodes=nodes, devices=devices) == in_turn(nodes, devices)
