"""Offer the strategy factory to the user's `fit`, or to a training loop that they write."""

import os
import warnings
from typing import TYPE_CHECKING, Any

from tfdist.launch.cluster_environment import detect_member
from tfdist.launch.external import ExternalLauncher
from tfdist.launch.local import LocalLauncher, local_seat
from tfdist.launch.machine import Machine
from tfdist.launch.nodes.process_group import Process, full_environment
from tfdist.launch.rendezvous import rendezvous_variables
from tfdist.spec.strategies import AUTO, STRATEGY_OPTIONS, canonical_strategy, resolve_strategy
from tfdist.study.plan import plan_run
from tfdist.study.study import Study
from tfdist.util.errors import InfeasibleError, InputError, suggest
from tfdist.util.gpus import NVML_ORDER

if TYPE_CHECKING:
    from tfdist.distribute.strategy import Strategy

_OPTIONS = sorted(
    STRATEGY_OPTIONS
    - {"workers_per_node", "bucket_mb", "torch_compile", "parameter_servers", "separate_servers"}
)


def create_strategy(
    name: str = AUTO, *, devices: int | None = None, device_type: str = "auto", **options: Any
) -> "Strategy":
    """Build a strategy in this process, which joins any cluster that it was started in.

    Call it once, before any other use of TensorFlow, which fixes its devices as it starts. `name`
    and the keywords are those of `tfdist train`. What would sum wrongly raises InfeasibleError.
    """
    for option in options:
        if option not in _OPTIONS:
            raise InputError(f"a strategy has no option {option!r}.", suggest(option, _OPTIONS))
    name = canonical_strategy(name)
    topology = resolve_strategy(name, clustered=True).topology
    if topology.framework != "tensorflow":
        raise InputError(
            f"{name} trains with PyTorch, and create_strategy makes strategies for TensorFlow.",
            "Give tfdist.train a function that returns your module.",
        )
    if topology.asynchronous:
        raise InputError(
            f"{name} runs only tfdist's own step, and create_strategy makes strategies for yours.",
            "Use tfdist.train, or a synchronous strategy.",
        )
    member = detect_member(os.environ, topology)
    external = ExternalLauncher(Machine(), member) if member and member.processes > 1 else None
    given = {"strategy": name, "device_type": device_type, "model": "convnet", **options}
    if devices is not None:
        given["devices"] = devices
    spec = Study.single(given, warnings.warn)
    job = plan_run(spec, external or LocalLauncher(Machine()), lambda _: None).job
    assert job
    os.environ.update(NVML_ORDER)
    first_gpu = 0
    if external:
        os.environ.update(full_environment(Process([], external.rendezvous_variables(job))))
        if not external.isolates_gpus(job.layout):
            first_gpu = external.member.local_rank * job.local_replicas
    elif job.layout.workers > 1:
        raise InfeasibleError(
            f"{job.strategy} on {job.layout.devices} devices needs as many processes.",
            "Start your script under TF_CONFIG, srun, horovodrun or mpirun, or use mirrored.",
        )
    elif job.topology.needs_rendezvous_alone:
        seat = local_seat(job)
        os.environ.update(full_environment(Process([], rendezvous_variables(job, [seat], seat, 0))))

    from tfdist.distribute import factory

    try:
        strategy = factory.create_strategy(
            job.strategy,
            spec,
            device_type=job.layout.device_type,
            local_replicas=job.local_replicas,
            first_gpu=first_gpu,
            overlap=True,
        )
    except RuntimeError as error:
        if not any(words in str(error) for words in ("being initialized", "program startup")):
            raise
        raise InputError(
            "TensorFlow has already fixed its devices in this process.",
            "Call tfdist.create_strategy once, before you make any tensor or model.",
        ) from None
    if strategy.replicas > 1:
        from tfdist.training.fit.engine import Engine

        Engine(strategy)
    return strategy
