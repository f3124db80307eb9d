"""Headless Chromium, driven through the WebDriver protocol on the loopback interface."""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

_QUIET = ("--headless", "--disable-gpu", "--disable-quic", "--disable-background-networking",
          "--disable-component-update", "--disable-sync", "--no-first-run")  # fmt: skip


class Browser:
    def __init__(self, address):
        self._address = address

    def call(self, path, body=None, method=None):
        data = None if body is None else json.dumps(body).encode()
        request = Request(self._address + path, data, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)["value"]

    def open(self, path):
        self.call("/url", {"url": path.resolve().as_uri()})

    def run(self, script):
        return self.call("/execute/sync", {"script": script, "args": []})

    def _element(self, selector):
        (key,) = self.call("/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{key}"

    def click(self, selector):
        self.call(f"{self._element(selector)}/click", {})

    def type(self, selector, text):
        self.call(f"{self._element(selector)}/value", {"text": text})

    def texts(self, selector):
        """Of the elements that can be seen."""
        shown = f"[...document.querySelectorAll({selector!r})].filter(e => e.offsetParent)"
        return self.run(f"return {shown}.map(e => e.textContent)")


@contextmanager
def browser(size="1200,900"):
    driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
    try:
        port = next(
            filter(None, (re.search(r"successfully on port (\d+)", x) for x in driver.stdout))
        )
        address = f"http://127.0.0.1:{port[1]}/session"
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        arguments = [*_QUIET, f"--window-size={size}", *["--no-sandbox"] * is_root]
        options = {"binary": shutil.which("chromium"), "args": arguments}
        wanted = {"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}}
        session = Browser(f"{address}/{Browser(address).call('', wanted)['sessionId']}")
        try:
            yield session
        finally:
            session.call("", method="DELETE")
    finally:
        driver.terminate()
        driver.communicate()
