"""Start the gRPC servers of a parameter-server cluster, which run what the chief sends them."""

from dataclasses import dataclass

import tensorflow as tf

from tfdist.util.addresses import join_address, split_address
from tfdist.util.cores import allowed_cpus
from tfdist.util.network import free_ports
from tfdist.worker.hub import Hub

_WAITING_THREADS = 2


@dataclass(frozen=True)
class ServerCluster:
    """A ServerCluster is this process's part in one. It serves for as long as this is kept."""

    hub: Hub
    tasks: dict[str, list[str]]
    """These are the addresses by task type. Only the chief knows the first worker's."""
    server: tf.distribute.Server


def join_cluster(threads: int = 0) -> ServerCluster:
    """Serve as the task that TF_CONFIG names, and return once the chief has been reached."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    tasks, kind, index = resolver.cluster_spec().as_dict(), resolver.task_type, resolver.task_id
    addresses, workers = tasks["worker"] + tasks["ps"], len(tasks["worker"])
    rank = index + workers * (kind == "ps")
    if rank == 0:
        # The hub has the chief's own port, and the coordinator needs one too.
        host, _ = split_address(addresses[0])
        tasks["worker"][0], coordinator = (join_address(host, port) for port in free_ports(2))
        tasks["chief"] = [coordinator]
    # gRPC goes through the host's memory, and a worker's GPU belongs to its gradient stage.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, intra_op_parallelism_threads=threads)
    # A step holds one of these threads while others fetch its tensors, so one core needs several.
    config.inter_op_parallelism_threads = len(allowed_cpus()) + _WAITING_THREADS
    # The coordinator tells it of the other tasks as it connects.
    alone = tf.train.ClusterSpec({kind: {index: tasks[kind][index]}})
    server = tf.distribute.Server(alone, kind, index, "grpc", config)
    return ServerCluster(Hub(addresses, rank, workers), tasks, server)


def join_as_server() -> tuple[Hub, object]:
    cluster = join_cluster()
    return cluster.hub, cluster.server
