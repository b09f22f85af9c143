"""Headless Chromium on a folder that our own server serves."""

import os
import shutil
import threading
from contextlib import contextmanager

import pytest

from neurotopo.commands.server import make_server

FLAGS = [
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def serving(folder):
    with make_server(folder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@contextmanager
def browsing(folder, expects_errors=False):
    """Yield the open page. Fail on any error, dialog, socket or request to another server."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH.")
    with (
        serving(folder) as address,
        pytest.importorskip("playwright.sync_api").sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        page, faults = browser.new_page(viewport={"width": 1100, "height": 750}), []
        page.set_default_timeout(120_000)
        own = (address, "data:", f"blob:{address}")
        page.on("console", lambda entry: entry.type == "error" and faults.append(entry.text))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.route_web_socket("**", lambda socket: faults.append(socket.url))
        page.goto(address)
        yield page
        browser.close()
    assert expects_errors or not faults, faults
