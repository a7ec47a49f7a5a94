import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import libfs
from libfs.extractors.backbone import Backbone
from libfs.extractors.naming import describe
from libfs.features import names
from libfs.labelling.live.api import labelling
from tests.labelling.pages.making import Client
from tests.making import COLOURS, picture

expect.set_options(timeout=30_000)


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def new_tab(browser):
    """Opens tabs of one browser. None may throw, show an alert or ask for anything from elsewhere."""
    context, trouble = browser.new_context(viewport={"width": 1400, "height": 850}), []

    def open_tab(url):
        allowed = ("file:", "data:", "blob:", url.partition("?")[0])
        tab = context.new_page()
        tab.on("pageerror", trouble.append)
        tab.on("dialog", lambda dialog: (dialog.type == "beforeunload" or trouble.append(dialog), dialog.accept()))
        tab.on("request", lambda request: request.url.startswith(allowed) or trouble.append(request))
        tab.goto(url)
        tab.wait_for_selector("article.current")
        return tab

    yield open_tab
    context.close()
    assert not trouble


class Server(Client, ExitStack):
    def __init__(self, *arguments, **options):
        ExitStack.__init__(self)
        self.running = self.enter_context(labelling(*arguments, **options))
        self.url = self.running.url
        Client.__init__(self, self.url)
        self.callback(self.http.close)

    def finish_after(self, ask):
        """Wait for Finish in another thread, as the command does in its own, while `ask` presses it."""
        with ThreadPoolExecutor(1) as waiter:
            lines = waiter.submit(self.running.wait)
            try:
                ask()
            except BaseException:
                self.close()
                raise
            return lines.result()


@pytest.fixture
def serve(tiny, tmp_path, monkeypatch):
    """Starts sessions in this process, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **{"library": tiny[0]} | options))


@pytest.fixture
def colour_words(tiny, monkeypatch):
    """A library whose second backbone understands the words for colours, as SigLIP 2 does all words."""
    first, second = describe(tiny)
    rows = libfs.FeatureExtractor(tiny[1]).transform([picture(colour=colour) for colour in COLOURS.values()])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    meanings = dict(zip(COLOURS, rows - rows.mean(0)))

    def embed(_backbone, texts, **_):
        return np.stack([next(row for word, row in meanings.items() if word in text) for text in texts])

    plain_blocks = Backbone.blocks.fget

    def blocks(self):
        return tuple(replace(block, matches_text=self.name == second.name) for block in plain_blocks(self))

    monkeypatch.setattr(Backbone, "blocks", property(blocks))
    monkeypatch.setattr(names, "has_text_tower", lambda _: True)
    monkeypatch.setattr(names, "embed_texts", embed)
    return [first, second]
