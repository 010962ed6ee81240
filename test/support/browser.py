"""Headless Chromium, driven through its debugging pipe: no driver, and no port."""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from itertools import count

import cv2
import numpy as np

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
FRAME_DRAWN = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
LOADED = """new Promise(function check(done) {
    document.querySelector("#status").textContent ? setTimeout(check, 20, done) : done() })"""


class Page:
    def __init__(self, process):
        self.events = []
        self._process, self._numbers, self._unread, self._session = process, count(1), b"", {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self._numbers)
        request = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (reply := self._receive()).get("id") != number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path, width=1280, height=800):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.events.clear()
        self.call("Page.navigate", url=path.resolve().as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def errors(self):
        logged = [each for each in self.seen("Log.entryAdded") if each["entry"]["level"] == "error"]
        return self.seen("Runtime.exceptionThrown") + logged

    def evaluate(self, script):
        options = {"returnByValue": True, "awaitPromise": True}
        reply = self.call("Runtime.evaluate", expression=script, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def box(self, selector):
        element = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{element}.getBoundingClientRect().toJSON()")

    def drag(self, selector, dx=0, dy=0, button="left", at=None):
        """From a pixel of the element, or its middle. With no motion it is a click."""
        box = self.box(selector)
        x, y = at or (box["width"] / 2, box["height"] / 2)
        x, y = box["x"] + x, box["y"] + y
        mouse = {"button": button, "clickCount": 1}
        self.call("Input.dispatchMouseEvent", type="mousePressed", x=x, y=y, **mouse)
        for kind in ("mouseMoved", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x + dx, y=y + dy, **mouse)

    def picture(self, selector):
        """RGB pixels of an element, as the screen shows it."""
        self.evaluate(FRAME_DRAWN)
        box = self.box(selector)
        clip = {name: box[name] for name in ("x", "y", "width", "height")} | {"scale": 1}
        png = base64.b64decode(self.call("Page.captureScreenshot", clip=clip)["data"])
        return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._process.stdout.read1()
            assert chunk, "Chromium has exited"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message


def share(picture, rgb):
    """Of the pixels between the bars that have this colour, however shaded."""
    pixels = picture[80:-60].reshape(-1, 3) + 1e-3
    cosine = pixels @ np.array(rgb) / np.linalg.norm(pixels, axis=1) / np.linalg.norm(rgb)
    return np.mean((cosine > 0.998) & (pixels.max(axis=1) > 70))


@contextmanager
def chromium(profile):
    flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
    # Chromium reads requests from descriptor 3 and answers on 4. The timeout ends a hung test.
    command = ["sh", "-c", 'exec timeout 300 chromium "$@" 3<&0 4>&1 >&2', "sh", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield Page(process)
        finally:
            process.stdin.close()  # which makes it quit
            process.stdout.read()
