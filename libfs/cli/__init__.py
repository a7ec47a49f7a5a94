"""The command line: each command parses its options, calls the library and formats the answer."""

import os
import sys
import warnings
from typing import Annotated

import typer

from libfs import __version__
from libfs.cli import classify, demo, listings, practice, research, train
from libfs.cli.output import say
from libfs.errors import LibfsError, LibfsWarning

app = typer.Typer(
    help="Few-shot image classification with a library of frozen backbones.\n\n"
    "Start with `libfs fit labelled/ -o my.model`, then `libfs predict my.model unsorted/ -o out.csv`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    classify.extract,
    classify.fit,
    classify.predict,
    practice.evaluate,
    practice.review,
    practice.suggest,
    research.benchmark,
    research.compare,
    research.analyze,
    train.train,
    listings.backbones,
    listings.heads,
    listings.datasets,
    listings.cache,
    demo.demo,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"libfs {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with warnings.catch_warnings():
        warnings.simplefilter("always", LibfsWarning)
        warnings.showwarning = lambda message, *_place, **_more: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="libfs")
        except LibfsError as error:
            say(f"Error: {error}")
            sys.exit(1)
        except OSError as error:
            say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
            sys.exit(1)
