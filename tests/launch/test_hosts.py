import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfdist.launch.hosts import Host, parse_hosts, read_hostfile, site_hosts
from tfdist.spec.options.site import Site
from tfdist.util.errors import InputError

TWO = [Host("a", 8), Host("me@b", 4)]


def from_file(tmp_path, content):
    (path := tmp_path / "hosts").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return read_hostfile(path)


def test_a_host_list():
    assert parse_hosts(" a:8, me@b:4,") == TWO
    assert parse_hosts("[fd00::1]:2,fd00::2,c") == [Host("fd00::1", 2), Host("fd00::2"), Host("c")]


@pytest.mark.parametrize(
    "content",
    [
        "a slots=8\nme@b slots=4 max-slots=8\n",
        "# MPICH\na:8\n\nme@b:4  # the small one",
        "a\t8\r\nme@b Slots = 4\r\n",
        "a 8 me@b 4\n",
        "a " * 8 + "me@b " * 4,
        "a:8,me@b:4",
        "host,slots\na,8\nme@b,4",
        "a slots=8,me@b cpus=4",
        "a:8, me@b slots=4,\n",
        "a slots=8 maxslots=8 sockets=2\nb:4 user=me binding=user:0,1,2 port=22",
        "a np=40 gpus=8\nme@b gpus=4 np=40",
        "a\n" * 8 + "me@b slots=2\n" * 2,
        codecs.BOM_UTF8 + b"a:8\rme@b:4",
        "a:8\nme@b\N{NO-BREAK SPACE}slots=4\n".encode("utf-16"),
    ],
)
def test_host_files_as_people_save_them(tmp_path, content):
    assert from_file(tmp_path, content) == TWO


def test_each_host_has_its_own_address_and_python(tmp_path):
    from_file(tmp_path, "a address=10.0.0.1 python='/opt/my env/python'\nb\n")
    site = Site(hostfile=tmp_path / "hosts", remote_python="py")
    assert site_hosts(site) == [
        Host("a", None, "10.0.0.1", "/opt/my env/python"),
        Host("b", python="py"),
    ]
    listed = site_hosts(Site(hosts="a,b", peer_addresses="10.0.0.1, [fd00::2]"))
    assert [host.address for host in listed] == ["10.0.0.1", "fd00::2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\nb slot=8", r"line 2: 'slot=8'.*\nDid you mean slots"),
        ("a slots=0", "not a number of devices"),
        ("10.0.0.1 node1", "could be several hosts"),
        ("10.0.0.1:22", r"(?s)could be a port.*'10.0.0.1 slots=22'"),
        ("a 2222", "could be a port"),
        ("a:22:8", "is not a host"),
        ("a port=2222", "ssh port belongs"),
        ("a address=10.0.0.1,10.0.0.2", "not an address"),
        ("a;b", "is not a host"),
        ("node{1..4}", "is not a host"),
        ("node[1-4", "is not a host"),
        ("node[4-1]", "runs backwards"),
        ("node[1-2] address=10.0.0.1", "with one address"),
        ("n[1-999999999][1-999999999]", "limit is 256"),
        ("a python='x", "quote is not closed"),
        ("a address=10.0.0.1:22", "not an address"),
        ("-oProxyCommand=x", "is not a host"),
        ("# nothing", "names no host"),
        ("".join(f"n{i}\n" for i in range(257)), "limit is 256"),
        ("a\n" * 2**20, "limit of 1 MiB"),
        ("a" + " " * 5000 + "8", "line 1: it is over 4,096 characters"),
    ],
    ids=range(21),
)
def test_a_bad_host_file_names_the_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, content)


def test_a_bad_list_says_what_to_write():
    with pytest.raises(InputError, match="write a:2"):
        parse_hosts("a,a")
    with pytest.raises(InputError, match="Put commas between hosts"):
        parse_hosts("a b")
    with pytest.raises(InputError, match="2 hosts and 1 --peer-addresses"):
        site_hosts(Site(hosts="a,b", peer_addresses="10.0.0.1"))


@pytest.mark.parametrize(
    "content",
    [
        "n1 4 all.q@n1 UNDEFINED\nn2 4 all.q@n2.example.org <NULL>\n",
        "n1 4 gpu.q 0,0:0,1\nn2 2 a.q@n2\nn2 2 b.q@n2\n",
        "n[1-2]:4",
        "n[1,2] slots=4",
    ],
)
def test_grid_engines_files_and_ranges(tmp_path, content):
    assert from_file(tmp_path, content) == [Host("n1", 4), Host("n2", 4)]


def test_ranges_keep_their_zeros_and_endings():
    names = [host.name for host in parse_hosts("me@r[1-2]n[09-10]-ib,x[7,9]")]
    assert names == ["me@r1n09-ib", "me@r1n10-ib", "me@r2n09-ib", "me@r2n10-ib", "x7", "x9"]
    assert parse_hosts("a slots=22,b:2") == [Host("a", 22), Host("b", 2)]


def test_a_key_of_no_known_mpi_is_passed_over_with_a_note(tmp_path):
    (path := tmp_path / "hosts").write_text("a slots=2 max_slots=2 rack=r1")
    said = []
    assert read_hostfile(path, said.append) == [Host("a", 2)]
    assert said == [f"Note: tfdist has no use for 'rack' in {path}"]


@given(st.text("ab-@:[], '\"#=\n²9", max_size=12))
@settings(derandomize=True, max_examples=300, deadline=None)
def test_any_list_gives_hosts_or_an_error(text):
    try:
        hosts = parse_hosts(text)
    except InputError:
        return
    assert all(host.name and not host.name.startswith("-") for host in hosts)
