"""Just enough of Marionette, Firefox's own remote control. Playwright drives only its own build of Firefox."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack

from tests.labelling.pages.making import until


class Firefox(ExitStack):
    ENTER, RIGHT = "\ue007", "\ue014"

    def __init__(self, program, profile, downloads):
        super().__init__()
        profile.mkdir()
        downloads.mkdir()
        preferences = {
            "marionette.port": 0,
            "browser.download.folderList": 2,
            "browser.download.dir": str(downloads),
            "browser.download.alwaysOpenPanel": False,
        }
        lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items()]
        (profile / "user.js").write_text("".join(lines))
        self.profile = profile
        self.command_line = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]

    def __enter__(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        environment = os.environ | {"HOME": str(self.profile)}
        with ExitStack() as stack:
            process = stack.enter_context(subprocess.Popen(self.command_line, env=environment, **quiet))
            stack.callback(process.terminate)
            port_file = self.profile / "MarionetteActivePort"
            port = int(until(lambda: port_file.exists() and port_file.read_text()))
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            self.stream = stack.enter_context(connection.makefile("rwb"))
            self._receive()
            self._call("NewSession")
            self.push(stack.pop_all())
        return self

    def open(self, url):
        tab = self._call("NewWindow", type="tab")["handle"]
        self._call("SwitchToWindow", handle=tab)
        self._call("Navigate", url=url)
        return tab

    def press(self, tab, keys):
        self._call("SwitchToWindow", handle=tab)
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._call("PerformActions", actions=[{"type": "key", "id": "keys", "actions": strokes}])

    def click(self, selector):
        (element,) = self._call("FindElement", using="css selector", value=selector)["value"].values()
        self._call("ElementClick", id=element)

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._receive()
        assert not error, error
        return result

    def _receive(self):
        length = b""
        while (byte := self.stream.read(1)).isdigit():
            length += byte
        return json.loads(self.stream.read(int(length)))
