"""Serve one controller over standard input and output, as the agent on a remote node.

It opens no port. When the controller goes away or falls silent, it ends its workers, removes its
files and exits, so that nothing is left running on a machine that bills by the hour.
"""

import os
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pkgutil import resolve_name

import psutil

from tfdist.launch.machine import Machine
from tfdist.launch.nodes.service import Service
from tfdist.launch.nodes.wire import Message, SilenceError, Wire, adapters, source_version
from tfdist.util.errors import TfdistError
from tfdist.util.processes import end_trees


def main() -> None:
    wire = Wire(os.dup(0), os.dup(1))
    # Nothing that runs here may read the controller's messages, or print into the answers.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    wire.send({"build": source_version()})
    service = Service(Machine(), lambda text: wire.send({"say": text}), remote=True)
    # A VM that is being preempted signals every process. The checkpoint needs this one a while yet.
    signal.signal(signal.SIGTERM, lambda *_: service.ask_to_stop())
    signal.signal(signal.SIGHUP, lambda *_: None)
    in_turn = ThreadPoolExecutor(1)
    try:
        with suppress(SilenceError):
            for request in wire.receive():
                in_turn.submit(_answer, service, wire, request)
    finally:
        wire.close()
        in_turn.shutdown(wait=False, cancel_futures=True)
        service.end_workers()
        end_trees(psutil.Process().children())
        service.close()


def _answer(service: Service, wire: Wire, request: Message) -> None:
    answer: Message = {"id": request["id"]}
    try:
        method = resolve_name(request["method"])
        arguments, result = adapters(method)
        values = (a.validate_json(text) for a, text in zip(arguments, request["args"], strict=True))
        answer["result"] = result.dump_json(method(service, *values)).decode()
    except TfdistError as error:
        answer["error"] = [type(error).__name__, error.cause, error.fix]
    except OSError as error:
        answer["error"] = ["TfdistError", f"{error}.", ""]
    except Exception:
        answer["error"] = ["TfdistError", f"tfdist failed:\n{traceback.format_exc()}", ""]
    wire.send(answer)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        traceback.print_exc()
        os._exit(1)
    sys.stderr.flush()
    os._exit(0)  # This does not wait for a download that nobody wants any more.
