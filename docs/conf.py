"""Sphinx's settings for `make docs`.

The pages are plain Markdown, so that they read well in the repository. This file adds what only a site can have: the
contents, from the README's table, and the reference, from `--help` and the docstrings.
"""

import inspect
import re
import shutil
from contextlib import redirect_stdout, suppress
from io import StringIO
from operator import attrgetter

import libfs
from libfs import cli

project = "libfs"
release = libfs.__version__
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md"]
exclude_patterns = [".*", "site"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "literal"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"exclude-members": "set_fit_request, set_predict_request, set_score_request, fit_sources"}
napoleon_use_ivar = True
napoleon_use_param = False
strip_signature_backslash = True  # keeps the last underscore of `classes_`


def contents(readme):
    parts = []
    for title, page in re.findall(r"^\|([\w ]+)\| \[.+?\]\((\S+)\.md\)", readme, re.M):
        if title.strip():
            parts.append([":hidden:", f":caption: {title.strip()}"])
        parts[-1].append(page)
    return [fenced("{toctree}", "\n".join(lines)) for lines in parts]


def command_reference(_page):
    for command in cli.app.registered_commands:
        name = command.callback.__name__
        with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
            cli.main([name, "--help"])
        yield f"## libfs {name}"
        yield fenced("text", printed.getvalue())


def python_reference(page):
    listed = re.findall(r"`libfs\.([\w.]+)`", page)
    heads = [f"heads.{head.__name__}" for head in libfs.heads.HEADS.values()]
    for name in dict.fromkeys([*listed, *heads]):
        if name in heads:
            directive = f".. autoclass:: libfs.{name}"
        elif inspect.isclass(attrgetter(name)(libfs)):
            directive = f".. autoclass:: libfs.{name}\n   :members:"
        else:
            directive = f".. autofunction:: libfs.{name}"
        yield fenced("{eval-rst}", directive)


def fenced(kind, text):
    return f"```{kind}\n{text.strip()}\n```"


GENERATED = {"README": contents, "docs/commands": command_reference, "docs/python": python_reference}


def add_generated_parts(_app, name, source):
    if name in GENERATED:
        source[0] = "\n\n".join([source[0], *GENERATED[name](source[0])])


def add_front_page(app, error):
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_generated_parts)
    app.connect("build-finished", add_front_page)
