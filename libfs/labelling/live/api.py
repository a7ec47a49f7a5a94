"""Putting a labelling session together."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from libfs.data.inputs import read_source
from libfs.data.tally import Tally
from libfs.errors import LibfsError
from libfs.extractors.naming import BackboneNames
from libfs.features.names import ClassNames, read_class_names
from libfs.features.planning import choose_backbones, with_ranges
from libfs.features.settings import Settings
from libfs.labelling.live.finishing import Finisher, Outputs
from libfs.labelling.live.labels_file import LabelsFile
from libfs.labelling.live.learner import Learner
from libfs.labelling.live.ledger import Ledger
from libfs.labelling.live.pool import Pool
from libfs.labelling.live.server import serving
from libfs.labelling.live.session import Session
from libfs.labelling.live.sources import gather

_Path = str | os.PathLike[str]


class Labelling(NamedTuple):
    """The page is at `url`. `wait` returns once the person has pressed Finish, with lines on what was written."""

    url: str
    wait: Callable[[], list[str]]
    session: Session


@contextmanager
def labelling(
    sources: Any,
    class_names: ClassNames | None = None,
    *,
    labels: _Path = "labels.csv",
    model: _Path = "labels.model",
    predictions: _Path = "predictions.csv",
    copy_to: _Path | None = None,
    library: BackboneNames | None = None,
    multi_label: bool = False,
    use_names: bool = True,
    folder_labels: bool | None = None,
    encoding: str | None = None,
    port: int = 0,
    tally: Tally | None = None,
    **settings: Any,
) -> Iterator[Labelling]:
    """Serve the labelling page for as long as the block lasts. The parameters are the options of `libfs label`."""
    running = replace(Settings.from_keywords(settings), progress=False)  # the page shows it
    if running.ray:
        raise LibfsError("labelling runs on this machine. Fill the cache with `libfs extract --ray` first.")
    if len({os.path.realpath(path) for path in (labels, model, predictions)}) < 3:
        raise LibfsError("the labels, the model and the predictions each need a file of their own.")
    tally = tally or Tally()
    classes = {str(name): description for name, description in read_class_names(class_names).items()}
    file = LabelsFile(labels, multi_label=multi_label, encoding=encoding)
    table = read_source(sources, tally=tally)
    names = tuple(source.name for source in table.sources)
    outputs = Outputs(Path(model), Path(predictions), Path(copy_to or "sorted"), copy_to is not None, names)
    outputs.check()
    material = gather(table, file, classes, folder_labels, running)

    with ExitStack() as stack:
        if not running.cache_folder:  # rows that memory has no room for must wait somewhere
            running = replace(running, cache=stack.enter_context(tempfile.TemporaryDirectory(prefix="libfs-")))
        pool = Pool(with_ranges(material.table, running), choose_backbones(library, [table]), running)
        learner = Learner(pool, multi_label=multi_label, use_names=use_names)
        session = Session(Ledger(material, file, pool, classes), learner, tally.report)
        finisher = Finisher(session, outputs)
        stack.callback(session.stop)
        url = stack.enter_context(serving(session, finisher, port))
        stack.callback(finisher.close)
        session.start()
        yield Labelling(url, finisher.wait, session)
