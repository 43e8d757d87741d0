"""Real hosts on one machine: namespaces with their own sshd and slurmd, and one for the user.

Each namespace lives only as long as its processes, and has no route to anything but the others.
"""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.components import require
from tfdist.util.cores import allowed_cpus
from tfdist.util.processes import end_trees, is_alive

ROOT = Path(__file__).parents[2]
# ssh goes over the first network, and Slurm's names are on the second.
NETWORKS = {"front": "192.0.2", "back": "198.51.100"}
NODES = {"a": "n1", "b": "n2"}
NUMBERS = {"user": 1, "a": 11, "b": 12}
SBIN = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])


def address(host, network="back"):
    return f"{NETWORKS[network]}.{NUMBERS[host]}"


def wait_for(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.1)
    return found


class Testbed:
    __test__ = False

    def __init__(self, folder):
        for program in ("ip", "nsenter", "sshd", "ssh", "slurmctld", "slurmd", "sbatch", "munged"):
            require(shutil.which(program, path=SBIN), program)
        allowed = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
        require(allowed.returncode == 0, "the right to make namespaces")
        self.folder = folder
        self.private = folder / "private"
        """Every host has an empty disk of its own here, and so none of them sees the user's."""
        self.private.mkdir()
        self.ssh_config = folder / "ssh_config"
        self.environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": SBIN}
        # Never the real home: its .bashrc would run at every login, and tests kill logins halfway.
        self.environment["HOME"] = str(folder)
        self._holders = {}
        self._daemons = []

    def start(self):
        names = [f"{address(host)} {NODES.get(host, host)}" for host in NUMBERS]
        (self.folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
        self._make_keys()
        for host in NUMBERS:
            self._make_host(host)
        for network in NETWORKS:
            self._make_network(network)
        self._start_sshd()

    def stop(self):
        end_trees([p for host in self._holders for p in self.processes(host)])
        for child in (*self._daemons, *self._holders.values()):
            child.wait()

    def inside(self, host):
        """What to put before a command to run it on `host`."""
        return [
            "nsenter",
            f"--target={self._holders[host].pid}",
            "--net",
            "--mount",
            "--uts",
            f"--wd={ROOT}",
        ]

    def on(self, host, *command, check=True):
        done = subprocess.run(
            [*self.inside(host), *map(str, command)],
            env=self.environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout

    def disk(self, host):
        """A host's own disk, as this process can reach it."""
        return Path(f"/proc/{self._holders[host].pid}/root") / self.private.relative_to("/")

    def processes(self, host):
        own, found = Path(f"/proc/{self._holders[host].pid}/ns/net").readlink(), []
        for process in psutil.process_iter():
            with suppress(OSError):
                if Path(f"/proc/{process.pid}/ns/net").readlink() == own and is_alive(process):
                    found.append(process)
        return found

    def running(self, host, module):
        found = []
        for process in self.processes(host):
            with suppress(psutil.Error):
                found += [process] * (process.cmdline()[3:4] == [module])
        return found

    def leftovers(self):
        """The command lines of whatever tfdist has left running on any host."""
        found = []
        for process in (p for host in NUMBERS for p in self.processes(host)):
            with suppress(psutil.Error):
                words = process.cmdline()
                ours = any(word.startswith("tfdist.") for word in words)
                found += [words] * (ours or process.name() in ("orted", "mpirun", "srun", "ssh"))
        return found

    def link(self, host, network, state):
        """Pull or replace the cable, at the switch's end."""
        self.on("user", "ip", "link", "set", f"{network}-{host}", state)

    def start_slurm(self):
        folder = self.folder
        (key := folder / "munge.key").write_bytes(os.urandom(256))
        key.chmod(0o600)
        (folder / "slurm.conf").write_text(_SLURM_CONF.format(folder=folder))
        # Slurm deals out any device file as a GPU, which is enough to see who is given which.
        gpus = (f"Name=gpu Type=v100 File=/dev/{name}\n" for name in ("zero", "full"))
        (folder / "gres.conf").write_text("".join(gpus))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._daemon(
            "user", "munged", "--foreground", "--force", f"--socket={folder}/munge", *files
        )
        wait_for((folder / "munge").exists, "munged")
        self._daemon("user", "slurmctld", "-D")
        for host, node in NODES.items():
            self._daemon(host, "slurmd", "-D", "-N", node)
        idle = ("sinfo", "--noheader", "--Node", "--partition=main", "--format=%t")
        wait_for(lambda: self.on("user", *idle, check=False).split() == ["idle"] * 2, "Slurm", 60)

    def jobs(self):
        return self.on("user", "squeue", "--noheader", "--format=%i").split()

    def _make_host(self, host):
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "cat"], stdin=subprocess.PIPE
        )
        wait_for(lambda: psutil.Process(holder.pid).name() == "cat", "a namespace")
        self._holders[host] = holder
        lines = [
            f"hostname {NODES.get(host, host)}",
            "ip link set lo up",
            f"mount --bind {self.folder}/hosts /etc/hosts",
            f"mount --bind {self.ssh_config} /etc/ssh/ssh_config",
            "mount -t tmpfs none /run && mkdir /run/sshd",
        ]
        if host in NODES:
            lines.append(f"mount -t tmpfs none {self.private} && mkdir {self.private}/tmp")
        self.on(host, "sh", "-ec", "\n".join(lines))

    def _make_network(self, network):
        self.on("user", "ip", "link", "add", network, "type", "bridge")
        for host in NODES:
            far = ["peer", "name", network, "netns", self._holders[host].pid]
            self.on("user", "ip", "link", "add", f"{network}-{host}", "type", "veth", *far)
            self.on("user", "ip", "link", "set", f"{network}-{host}", "master", network, "up")
        for host in NUMBERS:
            self.on(host, "ip", "address", "add", f"{address(host, network)}/24", "dev", network)
            self.on(host, "ip", "link", "set", network, "up")

    def _make_keys(self):
        folder = self.folder
        for name in ("host_key", "user_key"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True
            )
        # The hosts know each other's keys by their addresses on the second network alone.
        known = [*NODES, *map(address, NODES)]
        (folder / "known_hosts").write_text(
            f"{','.join(known)} {(folder / 'host_key.pub').read_text()}"
        )
        aliases = [f"Host {h}\nHostName {address(h, 'front')}\nHostKeyAlias {h}\n" for h in NODES]
        everywhere = (
            f"Host *\nIdentityFile {folder}/user_key\nUserKnownHostsFile {folder}/known_hosts\n"
        )
        self.ssh_config.write_text("".join(aliases) + everywhere)

    def _start_sshd(self):
        variables = {"TMPDIR": f"{self.private}/tmp", "TFDIST_CACHE": f"{self.private}/cache"}
        variables["HOME"] = str(self.private)
        variables |= {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
        settings = " ".join(f'"{name}={value}"' for name, value in variables.items())
        config = self.folder / "sshd_config"
        config.write_text(_SSHD_CONFIG.format(folder=self.folder, settings=settings))
        for host in NODES:
            self._daemon(host, shutil.which("sshd", path=SBIN), "-D", "-e", "-f", config)
        for host in NODES:
            wait_for(lambda h=host: self.on("user", "ssh", h, "echo up", check=False), "sshd", 60)

    def _daemon(self, host, *command):
        cpus = allowed_cpus()
        own_core = ["taskset", "-c", str(cpus[NUMBERS[host] % len(cpus)])] if host in NODES else []
        with (self.folder / f"{host}-{Path(command[0]).name}.log").open("w") as log:
            self._daemons.append(
                subprocess.Popen(
                    [*self.inside(host), *own_core, *map(str, command)],
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            )


_SSHD_CONFIG = """
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/user_key.pub
PidFile none
PermitRootLogin prohibit-password
StrictModes no
SetEnv {settings}
"""

_SLURM_CONF = """
ClusterName=testbed
SlurmctldHost=user
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
MailProg=/bin/true
NodeName=n[1-2] CPUs=2 RealMemory=1000 Gres=gpu:v100:2
GresTypes=gpu
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
