"""Serve Horovod's Gloo rendezvous from rank 0, where no horovodrun does it."""

import os
import threading
import time

from tfdist.distribute.horovod_internals import rendezvous_server_factory
from tfdist.spec.families.horovod_topology import SERVE_RENDEZVOUS
from tfdist.util.network import LOOPBACK, reach


def join_rendezvous() -> None:
    """Return once the rendezvous is up. Horovod itself would give up on it within seconds."""
    if not os.environ.pop(SERVE_RENDEZVOUS, None):  # Horovod starts once in a process.
        return
    # Every rank checks Horovod, so that none waits for a rank 0 that has failed.
    bind = rendezvous_server_factory()
    host = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"]
    port = int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    if os.environ["HOROVOD_RANK"] == "0":
        server = bind((host if host == LOOPBACK.address else "", port))
        threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
        return
    while reach([(host, port)])[0]:  # The supervisor ends this wait at --startup-timeout.
        time.sleep(0.1)
