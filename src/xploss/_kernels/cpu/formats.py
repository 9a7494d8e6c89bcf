"""Conversions between an array's dtype and the kernel's working types.

Without x86's instruction for it, float16 is converted in integer arithmetic, because LLVM might
call a runtime library that is not there.
"""

from typing import Any

from llvmlite import ir

from xploss._kernels.cpu import jit
from xploss._kernels.cpu.builder import F32, F64, I16, I32
from xploss._kernels.cpu.vectors import filled, vector


def _converts_halves() -> bool:
    return "+f16c" in jit.processor()[1]


def resized(b: Any, x: Any, real: Any) -> Any:
    """A real scalar or vector in the precision `real`."""
    is_vector = hasattr(x.type, "element")
    if (x.type.element if is_vector else x.type) == real:
        return x
    return (b.fpext if real == F64 else b.fptrunc)(x, vector(real) if is_vector else real)


def decode(b: Any, x: Any, dtype: str, element: Any) -> Any:
    """The vector `x`, as loaded from an array of `dtype`, with elements of type `element`."""
    if "float" in dtype:
        if dtype == "float16" and _converts_halves():
            x = b.fpext(b.bitcast(x, vector(ir.HalfType())), vector(F32))
        elif dtype.endswith("16"):
            bits = b.zext(x, vector(I32))
            bits = b.shl(bits, _words(16)) if dtype == "bfloat16" else _from_half(b, bits)
            x = b.bitcast(bits, vector(F32))
        return resized(b, x, element)
    if dtype == "bool":
        x = b.icmp_unsigned("!=", x, filled(x.type.element, 0))
    signed = dtype.startswith("int")
    if element in (F32, F64):
        return (b.sitofp if signed else b.uitofp)(x, vector(element))
    return (b.sext if signed else b.zext)(x, vector(element))


def encode(b: Any, x: Any, dtype: str) -> Any:
    """The real vector `x`, rounded to nearest even, as an array of `dtype` holds it."""
    x = resized(b, x, F64 if dtype == "float64" else F32)
    if not dtype.endswith("16"):
        return x
    if dtype == "float16" and _converts_halves():
        return b.bitcast(b.fptrunc(x, vector(ir.HalfType())), vector(I16))
    bits = b.bitcast(x, vector(I32))
    if dtype == "float16":
        return b.trunc(_to_half(b, bits), vector(I16))
    rounded = b.select(b.fcmp_unordered("!=", x, x), _words(0x7FC0), _rounded(b, bits, 16))
    return b.trunc(rounded, vector(I16))


def _words(value: int) -> Any:
    return filled(I32, value)


def _rounded(b: Any, bits: Any, dropped: int) -> Any:
    odd = b.and_(b.lshr(bits, _words(dropped)), _words(1))
    return b.lshr(b.add(b.add(bits, odd), _words((1 << dropped - 1) - 1)), _words(dropped))


_REBIAS = (127 - 15) << 23


def _from_half(b: Any, bits: Any) -> Any:
    size = b.and_(bits, _words(0x7FFF))
    normal = b.add(b.shl(size, _words(13)), _words(_REBIAS))
    subnormal = b.fmul(b.sitofp(size, vector(F32)), filled(F32, 2.0**-24))
    result = b.select(
        b.icmp_signed("<", size, _words(0x400)), b.bitcast(subnormal, size.type), normal
    )
    special = b.icmp_signed(">=", size, _words(0x7C00))
    result = b.select(special, b.add(normal, _words(_REBIAS)), result)
    return b.or_(result, b.shl(b.xor(bits, size), _words(16)))


def _to_half(b: Any, bits: Any) -> Any:
    size = b.and_(bits, _words(0x7FFFFFFF))
    # Beside 0.5, a float32's last place is the smallest float16, so the adder does the rounding.
    lifted = b.fadd(b.bitcast(size, vector(F32)), filled(F32, 0.5))
    subnormal = b.sub(b.bitcast(lifted, size.type), _words(126 << 23))
    normal = _rounded(b, b.sub(size, _words(_REBIAS)), 13)
    result = b.select(b.icmp_signed("<", size, _words((127 - 14) << 23)), subnormal, normal)
    result = b.select(b.icmp_signed(">=", size, _words((127 + 16) << 23)), _words(0x7C00), result)
    result = b.select(b.icmp_signed(">", size, _words(0x7F800000)), _words(0x7E00), result)
    return b.or_(result, b.lshr(b.xor(bits, size), _words(16)))
