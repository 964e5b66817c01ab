"""Drives Firefox by Marionette, its own protocol. Playwright can drive only its own build of Firefox."""

import contextlib
import json
import os
import shutil
import socket

from support.database import eventually
from support.processes import Process

# It may look up no name, so it reaches only the test's own server.
PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
    "app.normandy.enabled": False,
    "extensions.update.enabled": False,
    "dom.push.connection.enabled": False,
    "browser.region.network.url": "",
    "browser.newtabpage.enabled": False,
    "browser.newtab.preload": False,
    "fission.autostart": False,
    "dom.ipc.processPrelaunch.enabled": False,
}


class Firefox:
    """Elements are named by CSS selectors, and waited for."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()  # its greeting
        self.call("NewSession", timeouts={"implicit": 20_000})

    def _receive(self):
        length = b""
        while not length.endswith(b":"):
            byte = self._stream.read(1)
            assert byte, "Firefox has gone"
            length += byte
        return json.loads(self._stream.read(int(length[:-1])))

    def call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters])
        self._stream.write(f"{len(message)}:{message}".encode())
        self._stream.flush()
        _, _, error, result = self._receive()
        assert not error, f"{command} {parameters}: {error['message']}"
        return result and result.get("value")

    def _find(self, selector):
        [element] = self.call("FindElement", using="css selector", value=selector).values()
        return element

    def click(self, selector):
        self.call("ElementClick", id=self._find(selector))

    def type(self, selector, text):
        self.call("ElementSendKeys", id=self._find(selector), text=text)

    def evaluate(self, expression, *arguments):
        return self.call("ExecuteScript", script=f"return {expression}", args=arguments)

    def expect(self, selector, text):
        """Waits until a field's value, or another element's visible text, includes this."""
        script = "[...document.querySelectorAll(arguments[0])].map(node => node.value ?? node.innerText).join()"
        eventually(lambda: text in self.evaluate(script, selector))


@contextlib.contextmanager
def started(profile):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "Install Firefox, as with: apt-get install firefox-esr"
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    environment = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    with contextlib.closing(Process(command, environment)):
        announcement = profile / "MarionetteActivePort"
        port = int(eventually(lambda: announcement.exists() and announcement.read_text(), 60))
        with socket.create_connection(("127.0.0.1", port), 60) as connection, connection.makefile("rwb") as stream:
            yield Firefox(stream)
