"""Puts a core function's error into the words of the drop-in that called it."""

import re
from collections.abc import Mapping

_OPENING = re.compile(r"\w+: ")


def reworded(error: Exception, function: str, words: Mapping[str, str]) -> Exception:
    """`error`, under the name `function`. The keys of `words` are regular expressions."""
    opening = _OPENING.match(str(error))
    if opening is None:  # the framework's own
        return error
    replacements = list(words.values())
    text = re.sub(
        "|".join(rf"\b({pattern})(?!\w)" for pattern in words),
        lambda match: replacements[(match.lastindex or 0) - 1],
        str(error)[opening.end() :],
    )
    error.args = (f"{function}: {text}",)
    return error
