"""The hub's processes are threads here, with real sockets between them."""

import gc
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfdist.util.network import free_ports, wait_until_served
from tfdist.worker.events import RunFailedError
from tfdist.worker.hub import Hub


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as threads:
        yield threads


@pytest.fixture
def hubs(pool):
    """Three workers and a server, after a stranger has knocked."""
    (port,) = free_ports(1)
    addresses = [f"127.0.0.1:{port}"] * 4
    chief = pool.submit(Hub, addresses, 0, 3)
    wait_until_served("127.0.0.1", port)
    with socket.create_connection(("127.0.0.1", port)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
    others = [Hub(addresses, rank, 3) for rank in (3, 2, 1)]
    return [chief.result(60), *reversed(others)]


@pytest.mark.parametrize("size", [0, 5, 2**20, 2**21 + 1])
def test_messages_arrive_whole_and_in_rank_order(pool, hubs, size):
    messages = [random.Random(rank).randbytes(size) for rank in range(3)]
    answered = pool.submit(hubs[3].answer_chief, lambda: False)
    heard = pool.map(lambda hub: hub.announce(b"".join(hub.collect(messages[hub.rank]))), hubs[:3])
    assert list(heard) == [b"".join(messages)] * 3
    assert (answered.result(), hubs[0].server_stopping) == (True, False)


def test_a_server_says_that_it_must_stop_and_stays_until_it_is_dismissed(pool, hubs):
    answered = pool.submit(hubs[3].answer_chief, lambda: True)
    list(pool.map(lambda hub: hub.collect(b""), hubs[:3]))
    assert (answered.result(), hubs[0].server_stopping) == (True, True)
    hubs[0].dismiss_servers()
    assert not hubs[3].answer_chief(lambda: True)


def test_the_chief_knows_the_servers_cores(hubs):
    assert len(hubs[0].server_cores) == len(os.sched_getaffinity(0))
    assert {host for host, _ in hubs[0].server_cores} == {socket.gethostname()}


def test_no_process_waits_for_one_that_has_left(hubs):
    hubs[0].check_servers()
    del hubs[3]
    with pytest.raises(RunFailedError, match="server 0 has left"):
        hubs[0].check_servers()
    del hubs[0]
    gc.collect()  # The error's traceback still holds the chief.
    with pytest.raises(RunFailedError, match="worker 0 has left"):
        hubs[0].announce(b"")
