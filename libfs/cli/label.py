"""`label`."""

import threading
import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Option

from libfs.cli import options
from libfs.cli.output import say, show
from libfs.cli.shared import RARE, Shared, with_shared_options


@with_shared_options
def label(
    shared: Shared,
    sources: options.Sources,
    classes: options.Classes = None,
    labels: Annotated[Path, Option(metavar="FILE", help="The CSV file that keeps your answers.")] = Path("labels.csv"),
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model that Finish writes.")] = Path(
        "labels.model"
    ),
    predictions: Annotated[Path, Option(metavar="FILE", help="The predictions that Finish writes.")] = Path(
        "predictions.csv"
    ),
    copy_to: Annotated[Path | None, Option(metavar="DIR", help="Have Finish copy the images into classes.")] = None,
    library: options.Library = None,
    backbones: options.Backbones = None,
    multi_label: options.MultiLabel = False,
    port: Annotated[int, Option(min=0, max=65535, help="Default: a free one.", show_default=False)] = 0,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the page's address.")] = False,
    no_names: Annotated[
        bool, Option("--no-names", help="Ignore what the classes' names mean.", rich_help_panel=RARE)
    ] = False,
    folder_labels: Annotated[
        bool | None, Option(help="Whether subfolders are classes. Default: decided, and said.", rich_help_panel=RARE)
    ] = None,
) -> None:
    """Label images in your browser while the model learns.

    It starts from nothing, from class names or from existing labels, and goes on where the last run stopped.

    Example: libfs label photos/ --class fox --class deer
    """
    from libfs.labelling.live.api import labelling

    with labelling(
        shared.read_each(sources),
        options.parse_classes(classes),
        labels=labels,
        model=output,
        predictions=predictions,
        copy_to=copy_to,
        library=options.backbone_names(library, backbones),
        multi_label=multi_label,
        use_names=not no_names,
        folder_labels=folder_labels,
        encoding=shared.reading["encoding"],
        port=port,
        tally=shared.tally,
        **shared.settings,
    ) as page:
        say(f"Label at {page.url}\nEach answer is saved in {labels} at once, so Ctrl-C loses nothing.")
        if not no_browser:  # some browsers return only when they are closed
            threading.Thread(target=webbrowser.open, args=[page.url], daemon=True).start()
        show("\n".join(page.wait()))
