import http.client
import io
from urllib.parse import urlsplit

import numpy as np
import pytest
from browsing import browsing, serving
from matplotlib.colors import rgb_to_hsv, to_rgb
from PIL import Image

import neurotopo as nt
from neurotopo.commands.server import make_server
from neurotopo.plot.style import STREAM_COLORS

MARKUP = '</script><img src=x onerror="alert(1)">é'


def hues(page):
    """Of the coloured pixels, right of the panel."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))[:, 300:]
    hsv = rgb_to_hsv(pixels / 255).reshape(-1, 3)
    return hsv[(hsv[:, 1] > 0.4) & (hsv[:, 2] > 0.2), 0]


def n_near(found, color):
    return np.count_nonzero(abs(found - rgb_to_hsv(to_rgb(color))[0]) < 0.02)


def test_the_brain_renders_and_layers_switch(tmp_path):
    brain = nt.simulate(n_subjects=1, n_images=30).squeeze("subject")
    named = brain.roi.copy(data=np.full(len(brain), MARKUP))
    folder = nt.export_viewer(
        nt.assign(brain, brain), tmp_path / "v", maps={MARKUP: named}, title=MARKUP
    )
    with browsing(folder) as page:
        page.wait_for_selector("body[data-ready]", state="attached")
        names = page.locator("#nt-layer option").all_text_contents()
        assert names == ["Partner's region", "Partner's y (mm)", "r on the fitted images", MARKUP]
        assert page.title() == f"{MARKUP} · Simulated data"
        page.fill("#nt-unfold", "1")
        assert all(n_near(hues(page), color) > 200 for color in STREAM_COLORS.values())
        page.select_option("#nt-layer", index=3)
        page.wait_for_function(
            "viewer.active.name == 'layer3' && viewer.active.loaded.state() == 'resolved'"
        )
        found = hues(page)
        assert n_near(found, "#e69f00") > 0.9 * len(found) > 600
        assert page.inner_text("#nt-legend") == MARKUP
    with pytest.raises(FileExistsError, match="overwrite=True"):
        nt.export_viewer(brain.ncsnr, folder)
    with pytest.raises(FileExistsError, match=r"another folder\.$"):
        nt.export_viewer(brain.ncsnr, tmp_path, overwrite=True)


def test_only_the_folder_is_served_and_only_on_loopback(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "index.html").write_text("report")
    (tmp_path / "private.txt").write_text("private")
    (folder / "link.txt").symlink_to(tmp_path / "private.txt")
    (folder / "up").symlink_to(tmp_path)
    with make_server(folder) as server:
        assert server.server_address[0] == "127.0.0.1"
    with serving(folder) as address:

        def status(path, **headers):
            connection = http.client.HTTPConnection(urlsplit(address).netloc)
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

        assert status("/") == 200
        for path in (
            "/../private.txt",
            "/%2e%2e/private.txt",
            "/link.txt",
            "/up/",
            "/up/private.txt",
        ):
            assert status(path) == 404
        assert status("/", Host="elsewhere.example") == 403
    with pytest.raises(FileNotFoundError, match=r"no index\.html"):
        make_server(tmp_path)
