"""Run on hosts that the user's own ssh reaches, with that user's configuration and host keys."""

import shlex
import shutil
import socket
import sys
from collections.abc import Sequence

from tfdist.launch.hosts import Host, site_hosts
from tfdist.launch.launcher import Say
from tfdist.launch.mpi import NO_MPIRUN
from tfdist.launch.nodes.node import Node, NodeLostError, wait_all
from tfdist.launch.nodes.remote_node import AGENT
from tfdist.launch.nodes.service import SSH_OPTIONS, Service
from tfdist.launch.remote_launcher import RemoteLauncher
from tfdist.launch.supervision.attempt import Mpirun
from tfdist.spec.families.topology import Topology
from tfdist.spec.options.site import Site
from tfdist.util.errors import InfeasibleError, InputError
from tfdist.util.network import Place

# scripts/setup-vm leaves its Python here, relative to the home folder.
VM_PYTHON = "tfdist/.venv/bin/python"


def _shell(python: str | None, setup: Sequence[str]) -> list[str]:
    agent = shlex.join(AGENT)
    if python:
        path = (
            '"$HOME"/' + shlex.quote(python[2:]) if python.startswith("~/") else shlex.quote(python)
        )
        start = f"exec {path} {agent}"
    else:
        usual = f'{shlex.quote(sys.executable)} "$HOME"/{VM_PYTHON}'
        start = f'for p in {usual}; do [ -x "$p" ] && exec "$p" {agent}; done; exec python3 {agent}'
    if not setup:
        return ["sh", "-c", start]
    # A login shell defines `module`. The lines must not read the controller's messages.
    lines = "\n".join(setup)
    return ["bash", "-l", "-c", f"set -e\n{{\n{lines}\n}} </dev/null >&2\n{start}"]


class SshLauncher(RemoteLauncher):
    def __init__(self, site: Site, say: Say) -> None:
        self._trusted: set[Place] = set()
        try:
            super().__init__(site, say)
        except NodeLostError as error:
            raise InputError(error.cause, error.fix) from None

    @classmethod
    def applies(cls, site: Site, topology: Topology | None) -> bool:
        named = site.hosts is not None or site.hostfile is not None
        if site.launcher == "ssh" and not named:
            raise InputError(
                "--launcher ssh has no hosts.", "Name them with --hosts or --hostfile."
            )
        return named

    def find_hosts(self) -> list[Host]:
        hosts = site_hosts(self.site, self._say)
        if not shutil.which("ssh"):
            raise InputError(
                "--hosts needs ssh, which is not on PATH.", "Install OpenSSH's client."
            )
        return hosts

    def agent_command(self, host: Host) -> list[str]:
        """Return the command that starts an agent on `host`. All but the set-up lines is quoted."""
        site = self.site
        if host.name in ("localhost", socket.gethostname()):
            return _shell(host.python or sys.executable, site.setup)
        config = ["-F", str(site.ssh_config)] if site.ssh_config else []
        remote = shlex.join(_shell(host.python, site.setup))
        return ["ssh", *config, "-T", *SSH_OPTIONS, "--", host.name, remote]

    def advise(self, host: Host, said: str) -> str:
        login = f"ssh {shlex.quote(host.name)}"
        if "Host key verification failed" in said:
            return f"Run `{login}` once, and check the key that it shows."
        if "Permission denied (" in said:
            return f"Make `{login}` work without a password, with a key or ssh-agent."
        if "No module named" in said or "not found" in said or "No such file" in said:
            return (
                "Install tfdist there with scripts/setup-vm, "
                "or name its Python with --remote-python."
            )
        return f"Check that `{login}` works, and any --setup lines."

    def mpirun(self, nodes: Sequence[Node], places: Sequence[Place]) -> Mpirun:
        flavours = wait_all(node.submit(Service.mpi) for node in nodes)
        for node, flavour in zip(nodes, flavours, strict=True):
            if flavour is None or flavour != flavours[0]:
                has = "another MPI than the first host" if flavour else "no mpirun on its PATH"
                raise InfeasibleError(f"{node.name} has {has}.", NO_MPIRUN)
        first = nodes[0]
        for place in places[1:]:
            if place not in self._trusted and (
                why := first.call(Service.ssh_problem, place.address)
            ):
                raise InfeasibleError(
                    f"mpirun needs ssh from {first.name} to {place.address}, which says: {why}",
                    f"On {first.name}, make `ssh {place.address}` work without a prompt. "
                    "Or use --strategy horovod:gloo, which needs no ssh between the hosts.",
                )
            self._trusted.add(place)
        assert flavours[0]
        return Mpirun(flavours[0], first)
