"""Runs the Python blocks of a Markdown page, as one script: ``python examples.py PAGE``."""

import re
import sys
from pathlib import Path

BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


def script(page):
    return "\n".join(code for code, _ in BLOCK.findall(page.read_text(encoding="utf-8")))


def outputs(page):
    """The text blocks that show what the script prints."""
    return [text.strip() for _, text in BLOCK.findall(page.read_text(encoding="utf-8"))]


if __name__ == "__main__":
    exec(script(Path(sys.argv[1])), {"__name__": "__main__"})
