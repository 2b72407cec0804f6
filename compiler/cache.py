"""The disk cache. It only ever saves time: a bad or unwritable entry is a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import tempfile
from pathlib import Path

from rxnc import compiler, grammar, runtime

_SUFFIX = ".rxnc"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """The cache folder, made private to the user if it does not exist yet."""
    chosen = os.environ.get("RXNC_CACHE")
    if not chosen:
        import platformdirs

        chosen = platformdirs.user_cache_dir("rxnc")
    folder = Path(chosen)
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@functools.cache
def _build() -> bytes:
    """A hash of rxnc's own source, since any of it may shape what is cached."""
    digest = hashlib.sha256()
    for package in (compiler, grammar, runtime):
        for folder, subfolders, files in os.walk(package.__path__[0]):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for name in sorted(files):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(file.read())
    return digest.digest()


def key(*parts: str | bytes) -> str:
    """The name of the entry for these parts and this build of rxnc."""
    digest = hashlib.sha256(_build())
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:40]


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def load(name: str) -> bytes | None:
    try:
        stored = (directory() / (name + _SUFFIX)).read_bytes()
    except OSError:
        return None
    payload = stored[_CHECKSUM_BYTES:]
    return payload if stored[:_CHECKSUM_BYTES] == _checksum(name, payload) else None


def store(name: str, payload: bytes) -> None:
    folder = directory()
    # Write, then rename, so that other processes see a whole entry or none.
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = Path(scratch, name)
        partial.write_bytes(_checksum(name, payload) + payload)
        partial.chmod(0o600)
        partial.replace(folder / (name + _SUFFIX))


def entries() -> list[Path]:
    """Only rxnc's own files, since RXNC_CACHE may name a folder that holds others."""
    return sorted(directory().glob("*" + _SUFFIX))
