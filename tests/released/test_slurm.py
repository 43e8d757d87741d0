"""Jobs that the release queued still start, and the same command picks them up."""

import hashlib
import json
import re
import shutil
import sys

import pytest

from tests.cluster.testbed import wait_for
from tests.cluster.user import run
from tests.diagnosed import command
from tests.released.frozen import FORMAT_1, key_paths, stored_records

QUEUED = FORMAT_1 / "queued"
(TICKET,) = (QUEUED / "waiting/slurm").iterdir()
# The command that queued it, without its --out.
WORDS = json.loads((TICKET / "request.json").read_text())["command"][1:-2]


def place_ticket(source, folder):
    """Write the files as the release would have in `folder`. Returns its name for the job."""
    digest = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:6]
    name = f"tfdist-{folder.name}-{digest}"
    values = {"PYTHON": sys.executable, "JOB_NAME": name, "TICKET": folder}
    values["OUT"] = folder.parents[1]
    folder.mkdir(parents=True, exist_ok=True)
    for path in source.iterdir():
        text = re.sub(r"@([A-Z_]+)@", lambda found: str(values[found[1]]), path.read_text())
        (folder / path.name).write_text(text)
    return name


@pytest.mark.usefixtures("released_machine")
def test_a_waiting_job_is_not_submitted_again(tmp_path, login_node):
    name = place_ticket(TICKET, tmp_path / "slurm" / TICKET.name)
    login_node.write_text(f"1|PENDING|Resources|{name}\n")
    assert "0 jobs to submit, 1 already" in command(*WORDS, "--out", tmp_path).stderr


@pytest.mark.usefixtures("released_machine", "login_node")
def test_a_job_that_has_ended_is_picked_up(tmp_path):
    shutil.copytree(QUEUED / "ended/runs", tmp_path / "runs")
    place_ticket(QUEUED / "ended/slurm" / TICKET.name, tmp_path / "slurm" / TICKET.name)
    done = command(*WORDS, "--out", tmp_path, "--format", "json")
    assert "0 jobs to submit, 0 already" in done.stderr
    (point,) = json.loads(done.stdout)["points"]
    assert (point["status"], point["run_ids"]) == ("ok", list(stored_records(QUEUED / "ended")))


@pytest.mark.slow
def test_a_queued_script_starts_and_leaves_a_record(bed):
    bed.start_slurm()
    out = bed.folder / "results"
    # A ticket's name hashes the versions of the libraries, so this machine may have another.
    planned = run(bed, "", *WORDS, "--dry-run", "--format", "json", out=out)
    (point,) = json.loads(planned.stdout)["points"]
    folder = out / "slurm" / re.search(r"/slurm/([^/]+)/job\.log", point["script"])[1]
    place_ticket(TICKET, folder)

    job = bed.on("user", "sbatch", "--parsable", "--hold", folder / "job.sh").strip()
    assert "0 jobs to submit, 1 already" in run(bed, "", *WORDS, out=out).stderr
    bed.on("user", "scontrol", "release", job)
    wait_for(lambda: not bed.jobs(), "the job to end")

    found = list(stored_records(out).values())
    assert [record["status"] for record in found] == ["ok"], (folder / "job.log").read_text()
    assert found[0]["attempts"][0]["hosts"] == ["n1", "n2"]
    assert found[0]["environment"]["variables"]["NCCL_ALGO"] == "Ring"
    (released,) = stored_records(QUEUED / "ended").values()
    assert not key_paths(released) - key_paths(found[0])
    done = run(bed, "", *WORDS, "--format", "json", out=out)
    assert "0 jobs to submit, 0 already" in done.stderr
    assert json.loads(done.stdout)["points"][0]["run_ids"] == [found[0]["id"]]
