"""Keep a copy of the user's local files in the cache.

The copy is what travels to other hosts, and what runs if a file is edited during a study.
"""

from pathlib import Path

from tfdist.spec.user_facts import MODEL_FILE, CodeFiles, digest_of
from tfdist.util.cache import cache_dir, locked_cache
from tfdist.util.digests import file_digest
from tfdist.util.files import atomic_copy


def copy_folder(code: CodeFiles) -> Path:
    everything = {name: file.digest for name, file in code.files.items()}
    return cache_dir() / "own" / "code" / digest_of(everything)


def import_folders(code: CodeFiles) -> tuple[Path, ...]:
    """Say where to import from. The originals are better, since code may read files beside it."""
    modules = (file for name, file in code.files.items() if name != MODEL_FILE)
    unchanged = all(file_digest(file.path) == file.digest for file in modules)
    return code.roots if unchanged else (copy_folder(code),)


def keep_copy(code: CodeFiles) -> list[str]:
    """Copy into the cache what this machine has, and return the names that are still missing."""
    folder = copy_folder(code)

    def missing() -> list[str]:
        return [n for n, file in code.files.items() if file_digest(folder / n) != file.digest]

    if not missing():
        return []
    with locked_cache(folder.parent / "lock", "copying your code", lambda _: None):
        for name in missing():
            file = code.files[name]
            if file_digest(file.path) == file.digest:
                atomic_copy(file.path, folder / name)
    return missing()
