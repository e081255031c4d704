"""Headless Chromium, driven by its DevTools protocol over two pipes, so that no port is open."""

import base64
import contextlib
import itertools
import json
import os
import select
import signal
import subprocess

from tasks import chromium

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--hide-scrollbars"),
    *("--host-resolver-rules=MAP * ~NOTFOUND", "--remote-debugging-pipe"),
)
_NO_HURRY_S = 120
_UNTIL_DRAWN = """new Promise((resolve) => {
  const root = document.documentElement;
  const look = () => root.dataset.charts && resolve(root.dataset.charts);
  if (!document.querySelector(".chart")) resolve("drawn");
  new MutationObserver(look).observe(root, { attributes: true });
  look();
})"""


class Browser:
    def __init__(self, folder):
        program = chromium.find()
        assert program, "These tests need Chromium. Put it on PATH, or run ./nox -s chromium"
        flags = [*_FLAGS, f"--user-data-dir={folder / 'profile'}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        self._log = folder / "chromium.log"
        with self._log.open("wb") as log:
            # Chromium reads commands from descriptor 3, and answers on 4.
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>&2', "sh", program, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )
        self._numbers, self._unread, self._events = itertools.count(1), b"", []
        self._tab = {}
        target = self._call("Target.createTarget", url="about:blank")["targetId"]
        self._tab = self._call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")
        size = {"width": 1160, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self._call("Emulation.setDeviceMetricsOverride", **size)

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()

    def open(self, path, *, javascript=True):
        """Returns once the charts are drawn."""
        self._call("Emulation.setScriptExecutionDisabled", value=not javascript)
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        while not self._seen("Page.loadEventFired"):
            self._events.append(self._receive())
        if javascript:
            assert self.evaluate(_UNTIL_DRAWN) == "drawn", self.errors()

    def evaluate(self, expression):
        options = {"awaitPromise": True, "returnByValue": True}
        answer = self._call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def texts(self, selector):
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return self.evaluate(f"[...{found}].map((element) => element.textContent)")

    def errors(self):
        """Exceptions, breaches of the page's policy, and all that was written to the console."""
        logged = [e for e in self._seen("Log.entryAdded") if e["entry"]["level"] == "error"]
        return logged + self._seen("Runtime.exceptionThrown", "Runtime.consoleAPICalled")

    def requests(self):
        urls = [event["request"]["url"] for event in self._seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith(("data:", "blob:"))]

    def screenshot(self, height=None):
        height = height or self.evaluate("document.documentElement.scrollHeight")
        clip = {"x": 0, "y": 0, "width": 1160, "height": height, "scale": 1}
        shot = self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def _seen(self, *methods):
        return [event["params"] for event in self._events if event.get("method") in methods]

    def _call(self, method, **params):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": params, **self._tab}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != number:
            self._events.append(answer)
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            is_ready = select.select([self._process.stdout], [], [], _NO_HURRY_S)[0]
            data = self._process.stdout.read(1 << 20) if is_ready else b""
            assert data, f"Chromium does not answer:\n{self._log.read_text(errors='replace')}"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
