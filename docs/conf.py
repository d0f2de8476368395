"""The manual as a site: `make docs`."""

import re
from pathlib import Path

import markovmesh

project = "markovmesh"
release = markovmesh.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# The pages are written to read the same on a code host.
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
myst_fence_as_directive = ["math"]

default_role = "literal"
autodoc_default_options = {"members": True, "inherited-members": "tuple,BaseException"}
autodoc_typehints = "none"

html_theme = "furo"
html_title = f"markovmesh {release}"
html_show_copyright = False
html_copy_source = False


def open_with_the_readme(app, page, source):
    """The README is the first page, with its links as seen from this folder."""
    if page == "index":
        readme = Path(app.srcdir.parent, "README.md").read_text("utf-8")
        readme = re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")
        source[0] = f"{readme.replace('../CHANGELOG.md', 'changelog.md')}\n{source[0]}"


def setup(app):
    app.connect("source-read", open_with_the_readme)
