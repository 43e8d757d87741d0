import importlib.util
import subprocess
import sys

import pytest

from tests.install import horovod_fakes
from tests.install.horovod_fakes import package, write_files
from tfdist.install.horovod import detect as horovod_install
from tfdist.install.horovod.detect import find_horovod
from tfdist.spec.families.topology import LibraryBuild
from tfdist.util.errors import InfeasibleError

site = horovod_fakes.site

FIND = "from tfdist.install.horovod.detect import find_horovod; print(find_horovod())"
GLOO_ONLY = LibraryBuild("0.27.0", gloo=True, mpi=False, nccl=False)


def imports(site):
    return (site.parent / "calls").read_text().count("import")


def test_a_users_own_install_is_probed_once_for_all_processes(site):
    write_files(site, package())
    assert find_horovod() == GLOO_ONLY
    assert subprocess.check_output([sys.executable, "-c", FIND], text=True) == f"{GLOO_ONLY}\n"
    assert imports(site) == 1


def test_a_new_library_or_tensorflow_is_probed_again(site, monkeypatch):
    write_files(site, package())
    assert not find_horovod().mpi
    write_files(site, package(mpi=True))
    assert find_horovod().mpi
    monkeypatch.setattr(horovod_install, "framework_version", lambda _: "9.9")
    find_horovod()
    assert imports(site) == 3


def test_ranks_that_ask_at_once_all_get_the_answer(site):
    write_files(site, package())
    command = [sys.executable, "-c", FIND]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert [rank.communicate()[0] for rank in ranks] == [f"{GLOO_ONLY}\n"] * 4


def test_an_unwritable_cache_costs_one_probe_per_process(site, tmp_path):
    write_files(site, package())
    (tmp_path / "cache").write_text("a file, which not even root can write below")
    assert find_horovod() == find_horovod() == GLOO_ONLY
    assert imports(site) == 1


def test_a_damaged_cache_entry_is_replaced(site, tmp_path):
    write_files(site, package())
    write_files(tmp_path / "cache/horovod/probes", {f"{horovod_install.install_key()}.json": "[1]"})
    assert find_horovod() == GLOO_ONLY


@pytest.mark.parametrize(
    ("on_import", "reason"),
    [
        ("raise OSError('libmpi.so.40: not found')", "libmpi.so.40: not found"),
        ("os.kill(os.getpid(), 9)", "crashed with signal 9"),
        ("warnings.warn('Framework tensorflow installed with version 2.9')", "version 2.9"),
    ],
)
def test_a_horovod_that_does_not_load_is_infeasible(site, on_import, reason):
    write_files(site, package(on_import=on_import))
    with pytest.raises(InfeasibleError, match=f"does not load with TensorFlow.*{reason}") as caught:
        find_horovod()
    assert "tfdist setup horovod" in caught.value.fix


def test_a_horovod_built_only_for_other_frameworks_is_infeasible(site):
    with pytest.raises(InfeasibleError, match="without TensorFlow support"):
        find_horovod()


def test_a_missing_horovod_names_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InfeasibleError, match=r"not installed.\nRun `tfdist setup horovod`"):
        find_horovod()
