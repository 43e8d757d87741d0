import pytest

from tfdist.spec.strategies import STRATEGY_NAMES, canonical_strategy
from tfdist.util.errors import InputError


def test_the_fixed_names():
    fixed = """mirrored mirrored:nccl mirrored:hierarchical mirrored:one-device multiworker
    multiworker:nccl multiworker:ring horovod horovod:gloo horovod:mpi horovod:nccl auto"""
    assert sorted(STRATEGY_NAMES) == sorted(fixed.split())
    assert [canonical_strategy(name.upper()) for name in STRATEGY_NAMES] == list(STRATEGY_NAMES)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("MirroredStrategy", "mirrored"),
        ("tf.distribute.NcclAllReduce", "mirrored:nccl"),
        ("hierarchicalcopyallreduce", "mirrored:hierarchical"),
        ("MirroredStrategy:ReductionToOneDevice", "mirrored:one-device"),
        (" mirrored:one_device ", "mirrored:one-device"),
        ("MultiWorkerMirroredStrategy", "multiworker"),
        ("MultiWorkerMirroredStrategy:AUTO", "multiworker"),
        ("multiworker:CommunicationImplementation.RING", "multiworker:ring"),
    ],
)
def test_tensorflow_spellings(spelling, name):
    assert canonical_strategy(spelling) == name


def test_a_slip_suggests_the_nearest_name():
    with pytest.raises(InputError, match=r"Did you mean multiworker:ring\?"):
        canonical_strategy("multiworker:rng")
