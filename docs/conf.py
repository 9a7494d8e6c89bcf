"""The documentation site. Its pages are plain Markdown, so that a code host shows them too."""

import re
from importlib import metadata
from pathlib import Path

from sphinx.ext.autodoc.mock import _MockObject

import xploss

project = "xploss"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
default_role = "py:obj"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False

autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
# Reading docstrings needs none of the extras.
autodoc_mock_imports = [
    "dask",
    "jax",
    "lightgbm",
    "matplotlib",
    "optax",
    "sklearn",
    "torch",
    "transformers",
    "xgboost",
]
_MockObject.__or__ = _MockObject.__ror__ = lambda mock, _: mock  # for hints like `Tensor | None`
toc_object_entries_show_parents = "hide"

REFERENCE = Path(__file__).with_name("reference.md").read_text(encoding="utf-8")


def add_navigation(app, name, source):
    """Makes the sidebar from the index: a group for each heading, of the pages listed under it."""
    if name == "index":
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            pages = re.findall(r"^- \[(.+?)\]\((.+?)\.md\)", section, re.MULTILINE)
            entries = "".join(f"{title} <{page}>\n" for title, page in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}```\n"


def unlink_the_checkout(app, name, source):
    """Leaves the text of links to folders and outside pages. Other files become downloads."""

    def replace(link):
        path = Path(app.srcdir, link["path"])
        return (
            link["text"] if path.is_dir() or (path.suffix == ".md" and path.exists()) else link[0]
        )

    source[0] = re.sub(r"\[(?P<text>[^][]+)\]\((?P<path>\.\./[^)#]*)[^)]*\)", replace, source[0])


def skip_the_reference(app, what, name, member, skip, options):
    """Leaves out the losses and scores, which have a page of their own."""
    return (f"\n### {name}\n" in REFERENCE and member is vars(xploss).get(name)) or None


def drop_field_numbers(app, what, name, member, options, lines):
    """Python gives a named tuple's fields a docstring that says nothing."""
    lines[:] = [line for line in lines if not line.startswith("Alias for field number")]


def setup(app):
    app.connect("source-read", add_navigation)
    app.connect("source-read", unlink_the_checkout)
    app.connect("autodoc-skip-member", skip_the_reference)
    app.connect("autodoc-process-docstring", drop_field_numbers)
