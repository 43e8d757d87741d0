"""Check for `tfdist doctor` that each machine is fit for a study, and that they work together."""

import socket

from tfdist.doctor.cluster_checks import check_nodes, check_together
from tfdist.doctor.machine_checks import Check, check_machine
from tfdist.launch.launcher import Launcher, Say
from tfdist.launch.remote_launcher import RemoteLauncher
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import SYNTHETIC, RunSpec
from tfdist.util.errors import TfdistError
from tfdist.util.network import is_taken

ALL = "all"


def examine(launcher: Launcher, site: Site, spec: RunSpec, say: Say) -> list[tuple[str, Check]]:
    """Make every check, and return each with its host, or with ALL."""
    if isinstance(launcher, RemoteLauncher):
        findings = check_nodes(launcher)
        if len(launcher.all_hosts) > 1:
            findings += [(ALL, check) for check in check_together(launcher, spec.device_type)]
    else:
        checks = check_machine(launcher.machine) + ([_port(site.port)] if site.port else [])
        findings = [(socket.gethostname(), check) for check in checks]
    if spec.dataset != SYNTHETIC:
        findings.append((ALL, _data(launcher, spec, say)))
    return findings


def _port(port: int) -> Check:
    if is_taken(port):
        return Check("ports", "failed", f"{port} is in use", "Give --port another.")
    return Check("ports", "ok", f"{port} is free")


def _data(launcher: Launcher, spec: RunSpec, say: Say) -> Check:
    try:
        # Files that are there are read in full, as a study would. Nothing is downloaded.
        data = launcher.prepare(spec, say, look_only=not (spec.data_dir or spec.has_user_dataset))
    except TfdistError as error:
        return Check("data", "failed", error.cause, error.fix)
    if data is None:
        fix = f"The first run downloads it, as does `tfdist data prepare {spec.dataset}`."
        return Check("data", "warning", f"{spec.dataset} is not prepared", fix)
    sizes = f"{data.train_size:,} training and {data.test_size:,} test examples"
    return Check("data", "ok", f"{spec.dataset}: {sizes}")
