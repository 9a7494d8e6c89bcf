"""A CPU program as a target of XLA's foreign function interface, which calls it without Python."""

import ctypes
import mmap
import sys
from functools import cache
from typing import Any

import jax
import numpy as np

from xploss._backends import pages
from xploss._backends.numpy import threads as allowed_threads
from xploss._core.types import Array
from xploss._kernels.cpu import jit, threads
from xploss._kernels.cpu.builder import Builder
from xploss._kernels.cpu.program import FIRST_ARRAY, Program, walk

# Places in the structures of xla/ffi/api/c_api.h, in words, as of this version of the interface.
_MAJOR, _MINOR = 0, 3
_EXTENSION, _ARGUMENTS, _RESULTS, _ATTRIBUTES = 1, 5, 10, 20  # XLA_FFI_CallFrame
_COUNT, _ITEMS = 2, 4  # XLA_FFI_Args and XLA_FFI_Rets
_KIND, _METADATA = 1, 3  # XLA_FFI_Metadata_Extension
_VERSION = 3  # XLA_FFI_Metadata
_DATA = 3  # XLA_FFI_Buffer
_VALUES = 2  # XLA_FFI_Array


def _emit_handler(module: Any, name: str) -> None:
    """The last result is the scratch space. The attributes are "huge" and "table"."""
    b = Builder(module, name, 5)
    frame, kernels, *sharing = b.arguments
    extension = frame[_EXTENSION]
    with b.if_then(b.not_(extension == 0)), b.if_then(extension[_KIND] & 0xFFFFFFFF == 1):
        extension[_METADATA][_VERSION] = _MAJOR | _MINOR << 32
        b.finish()

    (inputs, arguments), (outputs, results) = (
        (frame[start + _COUNT], frame[start + _ITEMS]) for start in (_ARGUMENTS, _RESULTS)
    )
    huge, table = (frame[_ATTRIBUTES][i][_VALUES] for i in range(2))
    words = b.words(inputs + outputs + FIRST_ARRAY)
    words[0], words[1] = 0, results[outputs - 1][_DATA]
    with b.range(0, inputs) as i:
        words[i + FIRST_ARRAY] = arguments[i][_DATA]
    with b.range(0, outputs - 1) as i:
        words[i + inputs + FIRST_ARRAY] = start = results[i][_DATA]
        if sys.platform == "linux":
            with b.if_then(huge[i] > 0):
                b.run("madvise", start & -mmap.PAGESIZE, huge[i], pages.ADVISE_HUGE)
    walk(b, kernels, table, words, sharing)
    b.finish()


@cache
def _target(kernels: tuple[str, ...]) -> str:
    """Its name follows from its code, so JAX's persistent cache may keep its callers."""
    handler = jit.load("XLA's handler", _emit_handler, __file__)
    (spread, team), count = threads.symbols(), allowed_threads()

    def emit(module: Any, name: str) -> None:
        b = Builder(module, name, 1)
        addresses = b.words(len(kernels))
        for i, kernel in enumerate(kernels):
            addresses[i] = b.address(kernel)
        sharing = b.address(spread), count, b.address(team)
        b.finish(b.address(handler)(*b.arguments, addresses, *sharing))

    name = jit.load(f"{handler} on {count} threads for {kernels}", emit)
    pointer = ctypes.cast(jit.address(name), ctypes.CFUNCTYPE(None))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(pointer), platform="cpu")
    return name


def call(program: Program, operands: list[Array], blanks: list[Any]) -> list[Array]:
    """Run `program` on dense arrays. `blanks` gives the shape and dtype of each result."""
    scratch = jax.ShapeDtypeStruct((program.scratch // 4 + 1,), np.int32)
    sizes = np.array([blank.size * blank.dtype.itemsize for blank in blanks], np.int64)
    run = jax.ffi.ffi_call(_target(tuple(program.kernels)), [*blanks, scratch])
    table = np.array(program.table, np.int64)
    return list(run(*operands, huge=sizes * (sizes >= pages.LARGE), table=table)[:-1])
