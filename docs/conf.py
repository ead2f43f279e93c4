"""Sphinx settings."""

from typing import Any

project = "tensorlite"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title = "furo", "tensorlite"
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True, "imported-members": True}
add_module_names = False
toc_object_entries = False

_HOMES: dict[type, Any] = {}


def _skip(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """Leave out what a module has imported from another library, and classes that another page has."""
    section = app.env.docname, app.env.ref_context.get("py:module")
    if isinstance(member, type) and _HOMES.setdefault(member, section) != section:
        return True
    return skip or not str(getattr(member, "__module__", project)).startswith(project)


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _skip)
