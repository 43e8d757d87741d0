"""Horovod's Gloo rendezvous, served by rank 0 where no horovodrun does it."""

import os
import socketserver
import threading
import time

from horovod.runner.http.http_server import KVStoreHandler, RendezvousHTTPServer

from tfdist.spec.families.horovod_topology import SERVE_RENDEZVOUS
from tfdist.util.network import LOOPBACK, reach


class _Handler(KVStoreHandler):
    def do_DELETE(self) -> None:  # a rank is done; the few keys may as well stay
        self.send_status_code(200)

    def do_HEAD(self) -> None:  # the base class would tell of files in the current folder
        self.send_status_code(405)


class _Server(RendezvousHTTPServer):
    request_queue_size = 1024

    def server_bind(self) -> None:
        # HTTPServer's own also looks its name up, which can wait long for DNS.
        socketserver.TCPServer.server_bind(self)


def meet() -> None:
    """Return once the rendezvous is up. Horovod itself would give up on it within seconds."""
    if not os.environ.pop(SERVE_RENDEZVOUS, None):  # Horovod starts once in a process
        return
    host = os.environ["HOROVOD_GLOO_RENDEZVOUS_ADDR"]
    port = int(os.environ["HOROVOD_GLOO_RENDEZVOUS_PORT"])
    if os.environ["HOROVOD_RANK"] == "0":
        server = _Server((host if host == LOOPBACK.address else "", port), _Handler, verbose=0)
        threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
        return
    while reach([(host, port)])[0]:  # the supervisor ends this wait at --startup-timeout
        time.sleep(0.1)
