"""Sphinx configuration. `./run docs` builds the manual into build/manual, without a network."""

import re
import subprocess
import sys
from importlib.metadata import version as get_version
from pathlib import Path

from sphinx.application import Sphinx

project = "hail-xpblup"
release = get_version(project)

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
highlight_language = "text"
smartquotes = False  # which would turn --option into a dash

myst_heading_anchors = 3  # GitHub's anchors, so that one link serves both
nb_execution_mode = "off"  # tests/test_docs_tutorial.py runs the notebook

default_role = "code"
autodoc_typehints = "none"  # most arguments are Hail expressions, which have no useful static type
napoleon_use_param = False
napoleon_use_ivar = True
napoleon_custom_sections = ["Returns"]  # prose, where NumPy's style expects a type


def write_command_reference(app: Sphinx) -> None:
    """Write the command-line help to build/commands.md, which cli.md includes."""
    page = Path(__file__).parents[1] / "build" / "commands.md"
    page.parent.mkdir(exist_ok=True)
    typer = [sys.executable, "-m", "typer", "hail_xpblup.cli.main", "utils", "docs"]
    subprocess.run([*typer, "--name", project, "--output", page], check=True, stdout=subprocess.DEVNULL)


def adapt_docstring(app: Sphinx, what: str, name: str, value: object, options: dict, lines: list) -> None:
    """Convert docs/PAGE.md in `lines` to a link, and escape |C|, which reST reads as a substitution."""
    for i, line in enumerate(lines):
        line = re.sub(r"\bdocs/([\w-]+)\.md\b", r":doc:`\1`", line)
        lines[i] = re.sub(r"\|(\w+)\|", r"\\|\1\\|", line)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_command_reference)
    app.connect("autodoc-process-docstring", adapt_docstring)
