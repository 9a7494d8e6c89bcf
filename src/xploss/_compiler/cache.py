"""Generated source as files named by their content, which numba and Triton cache beside."""

import hashlib
import importlib.util
import os
import sys
import tempfile
import threading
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


def _store(folder: Path, name: str, source: str) -> Path:
    """Write atomically. Always writes something, to prove that the compilers can too."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.py"
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        if not path.exists() or path.read_bytes() != source.encode():
            draft = Path(drafts, name)
            draft.write_bytes(source.encode())
            draft.replace(path)
    return path


def module(source: str) -> ModuleType:
    """Import `source`. Without a writable cache folder, it lasts for this process only."""
    name = f"xploss_kernel_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
    with _LOCK:
        if name not in sys.modules:
            folder = os.environ.get("XPLOSS_CACHE_DIR") or user_cache_dir("xploss")
            try:
                path = _store(Path(folder), name, source)
            except OSError:
                path = _store(Path(_scratch().name), name, source)
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec is not None
            assert spec.loader is not None
            loaded = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(loaded)
            sys.modules[name] = loaded
        return sys.modules[name]
