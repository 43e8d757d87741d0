"""Hold every use of Horovod's private names, which are the parts of horovodrun's rendezvous."""

import socketserver
from collections.abc import Callable
from importlib import import_module
from typing import Any

from tfdist.util.private_names import expect, relying_on

_SERVERS = "horovod.runner.http.http_server"


def rendezvous_server_factory() -> Callable[[tuple[str, int]], socketserver.TCPServer]:
    """Return a function that binds Gloo's key-value store to an address. This opens no socket."""
    import_module("horovod")
    with relying_on("horovod", f"{_SERVERS}.KVStoreHandler"):
        handler: Any = import_module(_SERVERS).KVStoreHandler
        expect(all(hasattr(handler, name) for name in ("do_PUT", "send_status_code")))
    with relying_on("horovod", server_name := f"{_SERVERS}.RendezvousHTTPServer"):
        server: Any = import_module(_SERVERS).RendezvousHTTPServer

    class GlooHandler(handler):
        def do_DELETE(self) -> None:  # A rank is done, and its few keys may as well stay.
            self.send_status_code(200)

        def do_HEAD(self) -> None:  # The base class would tell of files in the current folder.
            self.send_status_code(405)

    class GlooServer(server):
        request_queue_size = 1024

        def server_bind(self) -> None:
            # HTTPServer's method also looks the host's name up, which can wait long for DNS.
            socketserver.TCPServer.server_bind(self)

    def bind(address: tuple[str, int]) -> socketserver.TCPServer:
        with relying_on("horovod", server_name):
            return GlooServer(address, GlooHandler, verbose=0)

    return bind
