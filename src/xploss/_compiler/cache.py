"""The kernel cache: machine code, and generated source that numba and Triton cache beside."""

import hashlib
import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from platformdirs import user_cache_dir

_LOCK = threading.Lock()


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="xploss-")


@cache
def digest(*folders: Path) -> str:
    """Identifies the Python source under `folders`."""
    contents = sorted(file.read_bytes() for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def _folder() -> Path:
    return Path(os.environ.get("XPLOSS_CACHE_DIR") or user_cache_dir("xploss"))


def _store(path: Path, content: bytes) -> Path:
    """Write atomically. Always writes something, to prove that the compilers can too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
        if not path.exists() or path.read_bytes() != content:
            draft = Path(drafts, path.name)
            draft.write_bytes(content)
            draft.replace(path)
    return path


def binary(name: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, from the cache if it is there and its checksum holds."""
    path = _folder() / f"{name}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    content = build()
    with suppress(OSError):
        _store(path, hashlib.sha256(content).digest() + content)
    return content


def module(source: str) -> ModuleType:
    """Import `source`. Without a writable cache folder, it lasts for this process only."""
    name = f"xploss_kernel_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    with _LOCK:
        if name not in sys.modules:
            try:
                path = _store(_folder() / f"{name}.py", source.encode())
            except OSError:
                path = _store(Path(_scratch().name, f"{name}.py"), source.encode())
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            loaded = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(loaded)
            sys.modules[name] = loaded
        return sys.modules[name]
