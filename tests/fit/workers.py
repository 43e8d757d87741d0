"""Start the workers of tests.fit.run, and compare what they leave with one device.

To try some cases by hand: python -m tests.fit.workers STRATEGY DEVICES OUTDIR [CASE...]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from tfdist.util.network import free_ports

ROOT = Path(__file__).parents[2]
TOLERANCE = 1e-5
_QUIET = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "2"}


def count_workers(strategy, devices):
    return 1 if strategy.startswith(("plain", "mirrored", "central")) else devices


def run_cases(strategy, devices, out, names):
    """Return each case's result on each rank. After a crash or a hang, new workers go on."""
    out.mkdir(parents=True, exist_ok=True)
    ranks, results = range(count_workers(strategy, devices)), {}
    files = {name: [out / f"{name}.{rank}.json" for rank in ranks] for name in names}
    while left := [name for name in names if name not in results]:
        for path in (path for name in left for path in files[name]):
            path.unlink(missing_ok=True)
        ending = _run_workers(strategy, devices, out, left)
        died = {"error": "The worker died or hung.", "trace": ending}
        started = any(out.glob(f"{left[0]}.*"))
        for name in left:
            results[name] = [json.loads(f.read_text()) if f.exists() else died for f in files[name]]
            if started and died in results[name]:
                break
        else:
            assert not ending, ending
    return results


def _run_workers(strategy, devices, out, names):
    """Run one set of processes, and return the end of the log of any that fails."""
    command = [sys.executable, "-m", "tests.fit.run", strategy, str(devices), str(out), *names]
    workers = count_workers(strategy, devices)
    places = [{}]
    if strategy.endswith(":mpi"):
        allowed = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        command = ["mpirun", *allowed, "-np", str(workers), *command]
    elif workers > 1:
        cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(workers)]}
        tasks = ({"type": "worker", "index": index} for index in range(workers))
        places = [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]
    logs, children = [out / f"worker-{index}.log" for index in range(len(places))], []
    try:
        for place, path in zip(places, logs, strict=True):
            with path.open("a") as log:
                variables = os.environ | _QUIET | place
                children.append(
                    subprocess.Popen(command, env=variables, cwd=ROOT, stdout=log, stderr=log)
                )
        while None in (codes := [child.poll() for child in children]) and not any(codes):
            time.sleep(0.1)
    finally:
        for child in children:
            child.terminate()
            child.wait()
    return "".join(log.read_text()[-4000:] for log, code in zip(logs, codes, strict=True) if code)


def outcomes(results):
    """Return a case's outcome on each rank, or fail with the trace of one that raised."""
    for rank, result in enumerate(results):
        assert "error" not in result, f"Rank {rank}: {result['error']}\n{result['trace']}"
    return [result["outcome"] for result in results]


def differences(outcome, expected):
    """Say what differs by more than the tolerance, which is relative for values above 1."""
    found = dict.fromkeys(outcome.keys() ^ expected.keys(), "on one side only")
    for name in outcome.keys() & expected.keys():
        ours, theirs = np.asarray(outcome[name]), np.asarray(expected[name])
        if ours.shape != theirs.shape:
            found[name] = f"shape {ours.shape}, not {theirs.shape}"
        elif not (gap := np.max(abs(ours - theirs) / np.maximum(1, abs(theirs)))) <= TOLERANCE:
            found[name] = f"off by {gap:.1e}"
    return dict(sorted(found.items()))


def main(strategy, devices, out, *names):
    from tests.fit.cases import CASES

    names, plain = list(names or CASES), Path(out, "plain")
    files = {name: plain / f"{name}.0.json" for name in names if name in CASES}
    run_cases("plain", 1, plain, [name for name, path in files.items() if not path.exists()])
    folder = Path(out, f"{strategy}-{devices}")
    for name, results in run_cases(strategy, int(devices), folder, names).items():
        if errors := [result["error"][:300] for result in results if "error" in result]:
            said = errors[0]
        elif name in CASES:
            expected = json.loads(files[name].read_text())["outcome"]
            said = next(filter(None, (differences(o, expected) for o in outcomes(results))), "ok")
        else:
            said = str(outcomes(results))[:300]
        print(f"{name} ({results[0].get('seconds')} s): {said}")


if __name__ == "__main__":
    main(*sys.argv[1:])
