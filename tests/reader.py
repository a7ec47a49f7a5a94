"""A reader of the manual, at the page that `libfs label` opens."""

import signal
import time

from tests.labelling.pages.making import Client


def browser_that_finishes(give_answers):
    """A stand-in for `webbrowser.open`, which calls `give_answers` with the page and then presses Finish."""

    def open_page(url):
        try:
            page = Client(url)
            page.http.timeout = None
            _wait_for_guesses(page)
            give_answers(page)
            page.post("finish", sort=True)
        except BaseException:
            signal.raise_signal(signal.SIGINT)  # or the command would wait for ever
            raise

    return open_page


def _wait_for_guesses(page):
    """With real backbones, this may take longer than `Client.state` waits."""
    while (state := page.post("sync"))["read"] < state["total"] or state["isLearning"]:
        assert not state["problem"]
        time.sleep(0.2)
