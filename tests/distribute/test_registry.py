import pytest

from tfdist.spec.strategies import STRATEGIES, STRATEGY_NAMES, canonical_strategy
from tfdist.util.errors import InputError


def test_the_fixed_names():
    fixed = """mirrored mirrored:nccl mirrored:hierarchical mirrored:one-device multiworker
    multiworker:nccl multiworker:ring horovod horovod:gloo horovod:mpi horovod:nccl auto
    central-storage ddp ddp:gloo ddp:nccl horovod-torch horovod-torch:gloo horovod-torch:mpi
    horovod-torch:nccl parameter-server"""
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
        ("tf.distribute.experimental.CentralStorageStrategy", "central-storage"),
        ("tf.distribute.ParameterServerStrategy", "parameter-server"),
        ("torch.nn.parallel.DistributedDataParallel", "ddp"),
        ("horovod_torch:MPI", "horovod-torch:mpi"),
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


def test_the_hosts_link_carries_every_devices_gradients_under_central_storage():
    traffic = STRATEGIES["central-storage"].topology.traffic
    assert [traffic(devices) for devices in (1, 2, 8)] == [0, 2, 8]
