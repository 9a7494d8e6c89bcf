"""Compiles with llvmlite, which is numba's back end, and keeps the machine code on disk.

numba's front end would add nothing to explicit vectors, and takes ten times as long to start.
"""

import ctypes
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from xploss._compiler import cache as files

_LOCK = threading.RLock()
_GENERATOR = [Path(__file__).parents[2] / part for part in ("_core", "_compiler", "_kernels")]
_FROM_PYTHON = ("allocate_lock", "acquire_lock", "release_lock", "start_new_thread")


@cache
def processor() -> tuple[str, str]:
    """Its name, and its features."""
    return binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten()


def _machine() -> Any:
    return binding.Target.from_default_triple().create_target_machine(*processor(), jit=True)


@cache
def _linker() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    for name in (f"PyThread_{suffix}" for suffix in _FROM_PYTHON):
        binding.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    # It is never freed: threads may be running its code while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
    return engine


def translate(module: Any) -> bytes:
    machine = _machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    # The code is explicit. LLVM's full pipeline would take longer to make it slower.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(parsed, binding.create_pass_builder(machine, binding.PipelineTuningOptions()))
    return bytes(machine.emit_object(parsed))


def load(description: str, emit: Callable[[Any, str], None], source: str = __file__) -> str:
    """The name of the code that ``emit(module, name)`` writes, which `description` determines.

    The name is the same in every process on one machine. `source` is the file that holds `emit`,
    if that is outside this package.
    """
    generator = files.digest(Path(source).parent, *_GENERATOR)
    text = "\n".join([generator, llvmlite.__version__, *processor(), description])
    name = f"xploss_{hashlib.sha256(text.encode()).hexdigest()[:32]}"

    def build() -> bytes:
        module = ir.Module(name)
        emit(module, name)
        return translate(module)

    with _LOCK:
        linker = _linker()
        if not address(name):
            linker.add_object_file(binding.ObjectFileRef.from_data(files.binary(name, build)))
            linker.finalize_object()
    return name


def address(name: str) -> int:
    """Of a loaded function or variable, or 0 if there is none."""
    with _LOCK:
        return int(_linker().get_global_value_address(name))
