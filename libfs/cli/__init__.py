"""The command line: each command parses its options, calls the library and formats the answer."""

import atexit
import gc
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from libfs import __version__
from libfs.cli import benchmark, compare, demo, export, fit, label, labelling, listings, predict, train
from libfs.cli.output import say
from libfs.cli.shared import GroupedCommand
from libfs.errors import LibfsError, LibfsWarning

app = typer.Typer(
    help="Few-shot image classification with a library of frozen backbones.\n\n"
    "Start with `libfs fit labelled/ -o my.model`, then `libfs predict my.model unsorted/ -o out.csv`. "
    "With no labels yet, start with `libfs label photos/`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (
    fit.extract,
    fit.fit,
    predict.predict,
    predict.evaluate,
    export.export,
    label.label,
    labelling.review,
    labelling.suggest,
    benchmark.benchmark,
    compare.compare,
    compare.analyze,
    train.train,
    listings.backbones,
    listings.heads,
    listings.datasets,
    listings.cache,
    demo.demo,
):
    app.command(cls=GroupedCommand)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"libfs {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """`kill` and a closed terminal unwind as Ctrl-C does, which keeps finished rows and removes partial files."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # `nohup` must still work
    for number in numbers:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    atexit.register(gc.freeze)  # spares the last collection, which would walk through all of torch
    with warnings.catch_warnings(), _stopping_cleanly():
        warnings.simplefilter("always", LibfsWarning)
        warnings.showwarning = lambda message, *_place, **_more: say(f"Warning: {message}")
        try:
            app(arguments, prog_name="libfs")
        except LibfsError as error:
            say(f"Error: {error}")
            sys.exit(1)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError) and not re.search("can't allocate memory|out of memory", str(error)):
                raise
            say("Error: out of memory. Use fewer images, a smaller library or smaller settings.")
            sys.exit(1)
        except OSError as error:
            say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}.")
            sys.exit(1)
