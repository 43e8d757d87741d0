"""Run cases in one worker: python -m tests.fit.run STRATEGY|plain DEVICES OUTDIR [CASE...].

Each case leaves OUTDIR/CASE.RANK.json, which holds its outcome or its exception. A CASE may also
name one of the behaviours, and the default is every case. tests.fit.workers starts the workers.
"""

import contextlib
import faulthandler
import json
import os
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

HUNG_AFTER_SECONDS = float(os.environ.get("HUNG_AFTER_SECONDS", 300))


@dataclass(frozen=True)
class Seat:
    """This is what a case knows of its worker. Under plain Keras the strategy is None."""

    strategy: object
    rank: int
    folder: Path

    def scope(self):
        return self.strategy.scope() if self.strategy else contextlib.nullcontext()


def attempt(case, seat):
    start = time.monotonic()
    try:
        result = {"outcome": case(seat)}
    except Exception as error:
        result = {"error": f"{type(error).__name__}: {error}", "trace": traceback.format_exc()}
    return result | {"seconds": round(time.monotonic() - start, 1)}


def main(name, devices, out, *chosen):
    strategy = None
    if name != "plain":
        import tfdist

        strategy = tfdist.create_strategy(name, devices=int(devices), device_type="cpu")

    import keras

    from tests.fit.behaviours import BEHAVIOURS
    from tests.fit.cases import CASES

    keras.config.disable_traceback_filtering()
    rank = strategy.rank if strategy else 0
    for case in chosen or CASES:
        seat = Seat(strategy, rank, Path(out, f"{case}.{rank}"))
        seat.folder.mkdir(parents=True, exist_ok=True)
        faulthandler.dump_traceback_later(HUNG_AFTER_SECONDS, exit=True)
        result = attempt((CASES | BEHAVIOURS)[case], seat)
        Path(out, f"{case}.{rank}.json").write_text(json.dumps(result))
    if strategy:
        strategy.close()
    else:
        assert "tfdist" not in sys.modules


if __name__ == "__main__":
    main(*sys.argv[1:])
