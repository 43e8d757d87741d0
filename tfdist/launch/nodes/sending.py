"""Send files to nodes that share no disk with this machine."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfdist.launch.nodes.node import Node, wait_all
from tfdist.launch.nodes.node_files import CHUNK_BYTES
from tfdist.launch.nodes.service import Service
from tfdist.spec.user_facts import CodeFiles
from tfdist.usercode.cached_copy import copy_folder

CODE_CHUNK_BYTES = 2**22  # A saved model can be large, and no other call waits behind it.


def send_file(node: Node, path: Path) -> None:
    """Put `path` in the folder of the run that is open on `node`."""
    for chunk, last in _chunks(path, CHUNK_BYTES):
        node.call(Service.write, path.name, chunk, last)


def send_code(nodes: Sequence[Node], code: CodeFiles) -> None:
    """Give each node the user's files that it lacks."""
    answers = wait_all(node.submit(Service.keep_code, code) for node in nodes)
    for name in code.files:
        targets = {
            node: folder / name
            for node, (folder, missing) in zip(nodes, answers, strict=True)
            if name in missing
        }
        if not targets:
            continue
        for chunk, last in _chunks(copy_folder(code) / name, CODE_CHUNK_BYTES):
            wait_all(
                node.submit(Service.write_code, path, chunk, last) for node, path in targets.items()
            )


def _chunks(path: Path, size: int) -> Iterator[tuple[bytes, bool]]:
    """Yield each chunk of a file, and whether it is the last. Even an empty file has one."""
    with path.open("rb") as file:
        while len(chunk := file.read(size)) == size:
            yield chunk, False
        yield chunk, True
