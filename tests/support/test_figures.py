import threading

import matplotlib
import pytest
from matplotlib.figure import Figure

from libfs._support.figures import drawing
from libfs.errors import LibfsError

FORMATS = ["png", "svg", "pdf"]


def draw(path):
    with drawing(path, 2, 2) as figure:
        figure.subplots().set_title("ours")


def draw_without_libfs(path, size, titles):
    figure = Figure(size, dpi=110)
    for axes, title in zip(figure.subplots(1, 2), titles):
        axes.set_title(title)
    figure.savefig(path)
    return path.read_bytes()


@pytest.mark.parametrize("extension", FORMATS)
def test_a_plot_replaces_a_plot_but_not_a_persons_figure(tmp_path, extension):
    path = tmp_path / f"plot.{extension}"
    draw(path)
    draw(path)
    mine = draw_without_libfs(path, (12, 7), ["Confusion matrix", "accuracy (%)"])
    with pytest.raises(LibfsError, match="would overwrite"):
        draw(path)
    assert path.read_bytes() == mine


@pytest.mark.parametrize("extension", FORMATS)
def test_a_plot_that_names_no_creator_is_known_by_its_layout(tmp_path, extension):
    path = tmp_path / f"plot.{extension}"
    earlier = draw_without_libfs(path, (9.42, 4.92), ["Confusion matrix", "Reliability, with images per bin"])
    draw(path)
    assert path.read_bytes() != earlier


def test_dollar_signs_stay_text(tmp_path):
    with drawing(tmp_path / "plot.png", 3, 3) as figure:  # as formulas, these would raise
        axes = figure.subplots()
        axes.bar([r"$\no$", r"$\such$"], [1, 2], label=r"$\symbol$")
        axes.set_yticks([0, 1], [r"$\a$", r"$\b$"])
        figure.legend(title=r"$\title$")


def settings():
    """All but the back end, which Matplotlib chooses when it is first read."""
    return {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}


def test_overlapping_plots_change_no_setting_and_undo_nobodys(tmp_path):
    entered, leave = threading.Event(), threading.Event()

    def draw_slowly():
        with drawing(tmp_path / "first.png", 2, 2):
            entered.set()
            leave.wait()

    with matplotlib.rc_context():
        expected = settings()
        first = threading.Thread(target=draw_slowly)
        first.start()
        entered.wait()
        with drawing(tmp_path / "second.png", 2, 2):
            matplotlib.rcParams["lines.linewidth"] = expected["lines.linewidth"] = 7
            leave.set()
            first.join()
        assert settings() == expected
