"""The ``xploss`` command."""

import argparse
import difflib
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.metadata import version

from xploss._core.registry import REGISTRY
from xploss.testing._contract import Contract
from xploss.testing._devices import BACKENDS, Device, devices
from xploss.testing._table import HEADER, Row, explained
from xploss.testing._trial import run

_CHECK = """Compares each loss, on each backend and device, with its formula in float64. The table
gives the path that ran and the worst float32 errors. The exit status is 1 if any row fails."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xploss", description="Losses and scores.")
    parser.add_argument("--version", action="version", version=f"xploss {version('xploss')}")
    commands = parser.add_subparsers(required=True, metavar="check")
    check = commands.add_parser("check", help="test losses on this machine", description=_CHECK)
    add = check.add_argument
    add("losses", nargs="*", metavar="loss", help="a built-in, or module:function (default: all)")
    add("--backend", action="append", choices=BACKENDS, help="repeatable (default: all installed)")
    add("--device", help="such as cpu, cuda or cuda:1 (default: all)")
    add("--engine", choices=("fused", "portable"), help="for NumPy and torch (default: both)")
    add(
        "--full",
        action=argparse.BooleanOptionalAction,
        help="also other dtypes, reductions, tallies and probes (default: if losses are named)",
    )
    check.set_defaults(refuse=check.error)
    return parser


def _contract(name: str) -> Contract:
    if name in REGISTRY:
        return Contract(REGISTRY[name].function, {})
    if ":" not in name:
        close = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, REGISTRY, 1))
        raise ValueError(f"{name} is no built-in loss.{close} Name your own as module:function.")
    if os.getcwd() not in sys.path:  # as under `python -m`
        sys.path.insert(0, os.getcwd())
    module, _, function = name.partition(":")
    return Contract(pkgutil.resolve_name(f"{module.removesuffix('.py')}:{function}"), {})


def _devices(options: argparse.Namespace) -> list[Device]:
    found = devices(options.backend)
    wanted = (options.device or "").replace("gpu", "cuda")  # JAX's word, and torch's
    chosen = [
        d for d in found if f"{d.name}:".replace("gpu", "cuda").startswith(wanted and f"{wanted}:")
    ]
    if not chosen:
        names = ", ".join(dict.fromkeys(device.name for device in found))
        raise ValueError(f"there is no device {options.device} here, only {names}.")
    return [d for d in chosen if options.engine is None or d.engine in (options.engine, "auto")]


def _progress(text: str) -> None:
    """On a terminal only. Elsewhere the rows themselves show it, as they arrive."""
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        contracts = [_contract(name) for name in options.losses or sorted(REGISTRY)]
        places = _devices(options)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        options.refuse(str(error).removeprefix("check_loss: "))
    full = bool(options.losses) if options.full is None else options.full

    libraries = dict.fromkeys(["xploss", "numba", *(device.backend for device in places)])
    print(", ".join(f"{name} {version(name)}" for name in libraries))
    jobs = [(contract, device) for contract in contracts for device in places]
    width, rows = len(str(len(jobs))), list[Row]()
    print(" " * (2 * width + 1), HEADER, flush=True)
    for number, (contract, device) in enumerate(jobs, 1):
        count = f"{number:>{width}}/{len(jobs)}"
        _progress(f"{count} {contract.name} on {device.backend} {device.name} ...")
        rows.append(run(contract, device, full))
        _progress("")
        print(count, rows[-1], flush=True)
    failed = sum(bool(row.failures) for row in rows)
    print(*explained(rows), f"\n{len(rows) - failed} passed, {failed} failed", sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
