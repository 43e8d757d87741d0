"""An unedited script, with a local module and arguments, trains over real ssh and real Slurm."""

import shutil

import pytest

from tests.cluster.testbed import wait_for
from tests.cluster.user import AWKWARD, run
from tests.commands import records, require_horovod
from tests.scripts.plain_python import EXAMPLES, assert_trained_alike, run_plainly

pytestmark = pytest.mark.slow

SCRIPT = "miniature_gpt.py"
ARGUMENTS = ["--batch-size", "24", "--epochs", "3", "--title", AWKWARD]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    run_plainly([[SCRIPT, *ARGUMENTS]], folder := tmp_path_factory.mktemp("plain"))
    return folder


def train_like_plain_python(bed, folder, plain, text, *flags):
    project, out = shutil.copytree(EXAMPLES, folder / "project"), folder / "out"
    flags += ("--script", project / SCRIPT, "--out", out, "--save-weights", out / "w.npz")
    run(bed, f"train --nodes 2 {text}", *flags, "--", *ARGUMENTS)
    (record,) = records(out)
    assert (record.status, record.layout.nodes, record.effective.replicas) == ("ok", 2, 2)
    assert_trained_alike(SCRIPT, plain, record, out / "w.npz")
    for rank in range(2):
        assert f"Title: {AWKWARD}\n" in (out / f"runs/{record.id}/worker-{rank}.log").read_text()
    assert not list(bed.folder.rglob("pwned"))
    return record


def test_a_script_travels_to_hosts_that_share_no_disk(bed, plain):
    cache = ["--env", f"TFDIST_CACHE={bed.private / 'cache'}"]  # Each host then has its own.
    text = "--hosts a,b --strategy multiworker:ring"
    record = train_like_plain_python(bed, bed.private, plain, text, *cache)
    assert record.attempts[0].hosts == ["a", "b"]
    for host in "ab":
        assert not (bed.disk(host) / "project").exists()
        assert list(bed.disk(host).glob("cache/**/transformer_parts.py"))


def test_a_script_is_queued(bed, plain):
    require_horovod()
    bed.start_slurm()
    text = "--launcher slurm --device-type cpu --strategy horovod"
    record = train_like_plain_python(bed, bed.folder / "queued", plain, text)
    assert record.attempts[0].hosts == ["n1", "n2"]
    wait_for(lambda: not bed.jobs(), "the queue to empty", 60)
