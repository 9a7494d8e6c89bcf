"""Loops, locals and machine words, for writing LLVM functions as one would write Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()


class Builder(ir.IRBuilder):  # type: ignore[misc]
    """Writes the function `name`, whose arguments and result are words."""

    def __init__(self, module: Any, name: str, arguments: int) -> None:
        function = ir.Function(module, ir.FunctionType(I64, [I64] * arguments), name)
        function.attributes.add("nounwind")
        super().__init__(function.append_basic_block())
        self.arguments = [Word(self, x) for x in function.args]

    def word(self, x: Word | int) -> Word:
        return x if isinstance(x, Word) else Word(self, I64(x))

    def finish(self, result: Word | int = 0) -> None:
        self.ret(self.word(result).value)

    def local(self, value: Any) -> Any:
        """A pointer to a variable, which is set to `value` here."""
        pointer = self.array(value.type, None)
        self.store(value, pointer)
        return pointer

    def array(self, element: Any, count: int | None) -> Any:
        """A pointer to room on the stack, which a loop does not take anew."""
        with self.goto_entry_block():
            return self.alloca(element, count)

    def offset(self, pointer: Any, elements: Word) -> Any:
        return self.gep(pointer, [elements.value])

    def words(self, count: Word | int) -> Word:
        """The address of that many words on the stack."""
        return Word(self, self.ptrtoint(self.alloca(I64, self.word(count).value), I64))

    def named(self, name: str, result: Any, *args: Any) -> Any:
        """Call a function of this module, of another, of the process or of LLVM."""
        signature = ir.FunctionType(result, [x.type for x in args])
        function = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(function, args)

    def run(self, name: str, *args: Word | int) -> Word:
        """`named`, for words."""
        return Word(self, self.named(name, I64, *(self.word(x).value for x in args)))

    def address(self, name: str) -> Word:
        """Of a function or a variable, in this module or another."""
        found = self.module.globals.get(name) or ir.GlobalVariable(self.module, I64, name)
        return Word(self, self.ptrtoint(found, I64))

    @contextmanager
    def forever(self) -> Iterator[Callable[[Any], None]]:
        """A loop. It yields a function that leaves it if a condition holds."""
        top, end = self.append_basic_block(), self.append_basic_block()

        def leave_if(condition: Any) -> None:
            rest = self.append_basic_block()
            self.cbranch(condition, end, rest)
            self.position_at_end(rest)

        self.branch(top)
        self.position_at_end(top)
        yield leave_if
        self.branch(top)
        self.position_at_end(end)

    @contextmanager
    def range(self, start: Word | int, stop: Word | int, step: int = 1) -> Iterator[Word]:
        counter = self.local(self.word(start).value)
        with self.forever() as leave_if:
            index = Word(self, self.load(counter))
            leave_if(index >= stop)
            yield index
            self.store((index + step).value, counter)


class Word:
    """A signed 64-bit integer, which may be the address of more words or of a function."""

    def __init__(self, builder: Builder, value: Any) -> None:
        self.b, self.value = builder, value

    def _with(self, op: str, other: Word | int, *flags: str) -> Word:
        return Word(self.b, getattr(self.b, op)(self.value, self.b.word(other).value, flags=flags))

    def __add__(self, other: Word | int) -> Word:
        return self._with("add", other, "nsw")

    def __sub__(self, other: Word | int) -> Word:
        return self._with("sub", other, "nsw")

    def __mul__(self, other: Word | int) -> Word:
        return self._with("mul", other, "nsw")

    def __and__(self, other: Word | int) -> Word:
        return self._with("and_", other)

    def __floordiv__(self, other: Word | int) -> Word:
        return self._with("udiv", other)

    def __mod__(self, other: Word | int) -> Word:
        return self._with("urem", other)

    def _compare(self, op: str, other: Word | int) -> Any:
        return self.b.icmp_signed(op, self.value, self.b.word(other).value)

    def __lt__(self, other: Word | int) -> Any:
        return self._compare("<", other)

    def __gt__(self, other: Word | int) -> Any:
        return self._compare(">", other)

    def __ge__(self, other: Word | int) -> Any:
        return self._compare(">=", other)

    def __eq__(self, other: Any) -> Any:
        return self._compare("==", other)

    def min(self, other: Word | int) -> Word:
        return Word(self.b, self.b.select(self < other, self.value, self.b.word(other).value))

    def at(self, index: Word | int) -> Word:
        """The address of the word at `index`."""
        return self + self.b.word(index) * 8

    def pointer(self, element: Any = I64) -> Any:
        return self.b.inttoptr(self.value, element.as_pointer())

    def __getitem__(self, index: Word | int) -> Word:
        return Word(self.b, self.b.load(self.at(index).pointer()))

    def __setitem__(self, index: Word | int, x: Word | int) -> None:
        self.b.store(self.b.word(x).value, self.at(index).pointer())

    def __call__(self, *args: Word | int) -> Word:
        function = self.pointer(ir.FunctionType(I64, [I64] * len(args)))
        return Word(self.b, self.b.call(function, [self.b.word(x).value for x in args]))

    # Atomic operations on the word at this address

    def read(self) -> Word:
        return Word(self.b, self.b.load_atomic(self.pointer(), "seq_cst", 8))

    def change(self, op: str, x: Word | int) -> Word:
        """Apply "add" or "xchg", and return what was there."""
        value = self.b.word(x).value
        return Word(self.b, self.b.atomic_rmw(op, self.pointer(), value, "seq_cst"))

    def replace(self, old: Word | int, new: Word | int) -> Any:
        """Whether it held `old`, and so now holds `new`."""
        values = (self.b.word(x).value for x in (old, new))
        return self.b.extract_value(self.b.cmpxchg(self.pointer(), *values, "seq_cst"), 1)
