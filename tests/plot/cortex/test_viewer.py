import http.client
import io
import shutil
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
        found = hues(page)
        assert n_near(found, "#e69f00") > 0.9 * len(found) > 600
        assert page.text_content("#nt-legend") == MARKUP
    with pytest.raises(FileExistsError, match="overwrite=True"):
        nt.export_viewer(brain.ncsnr, folder)
    with pytest.raises(FileExistsError, match=r"another folder\.$"):
        nt.export_viewer(brain.ncsnr, tmp_path, overwrite=True)


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    """Onto a network that has no regions, and onto another brain."""
    brains, model = nt.simulate(n_subjects=2, n_images=60), nt.simulate("model", n_images=60)
    sides = {"model": model.drop_vars("roi"), "brain": brains.sel(subject=2)}
    brain = brains.sel(subject=1)
    mappings = {name: nt.assign(brain[:, :40], own[:, :40]) for name, own in sides.items()}
    scores = nt.score(mappings["model"], brain[:, 40:], sides["model"][:, 40:])
    folder = tmp_path_factory.mktemp("viewer")
    nt.export_viewer(mappings, folder, maps={"model": {"held out": scores.r}})
    return folder, nt.pair_table(mappings["model"]).assign(held_out=scores.r.values)


def picked(page, x, y):
    page.wait_for_timeout(300)  # or it would be a double click
    page.mouse.click(x, y)
    page.wait_for_timeout(600)
    return page.inner_text("#nt-pick")


def coloured(image):
    return rgb_to_hsv(np.asarray(image.convert("RGB")) / 255)[..., 1] > 0.3


def test_a_click_reads_a_vertex_and_the_view_can_be_moved_and_saved(mapped):
    folder, pairs = mapped
    with browsing(folder) as page:
        page.wait_for_selector("body[data-ready]", state="attached")
        page.select_option("#nt-layer", "Partner's y (mm)")
        sheet = Image.open(io.BytesIO(page.locator("#nt-sheet").screenshot()))
        assert not coloured(sheet).any(), "units in the colour of their own y would show a map"
        page.select_option("#nt-layer", "Region")
        assert all(n_near(hues(page), color) > 20_000 for color in STREAM_COLORS.values())
        rows = np.flatnonzero(coloured(Image.open(io.BytesIO(page.screenshot())))[:, 300:].any(1))
        assert 20 < rows[0] < 80 and 670 < rows[-1] < 730, "the data fill the window"

        page.keyboard.press("+")
        assert page.input_value("#nt-layer") == "held out" and page.locator("#nt-zero").count()
        scale, blank = page.text_content("#nt-legend"), page.locator("#nt-sheet").screenshot()
        found = picked(page, 650, 600)
        pair = pairs.set_index("source_vertex").loc[int(found.split()[2].rstrip(","))]
        assert pair.source_roi == "ventral" and ", in ventral" in found
        assert f"held out: {pair.held_out:.3g}".replace("-", "−") in found
        assert f"Partner: unit {pair.target}\nat x = {pair.target_x:.3g}" in found
        assert page.locator("#nt-sheet").screenshot() != blank
        page.select_option("#nt-layer", "r on the fitted images")
        assert page.text_content("#nt-legend") == scale

        under, elsewhere = picked(page, 650, 600), picked(page, 720, 150)
        page.mouse.move(650, 600)
        for _ in range(3):
            page.mouse.wheel(0, -200)
        assert picked(page, 650, 600) == under and picked(page, 720, 150) != elsewhere
        page.click("#nt-reset")
        assert picked(page, 720, 150) == elsewhere
        page.keyboard.press("i")
        assert page.input_value("#nt-unfold") == "0.5" and page.evaluate("viewer.setMix()") == 0.5

        page.evaluate("""() => {
            const {prototype} = CanvasRenderingContext2D, write = prototype.fillText;
            window.written = [];
            prototype.fillText = function (...all) { written.push(all[0]); write.apply(this, all) };
        }""")
        with page.expect_download() as download:
            page.click("#nt-save")
        saved = coloured(Image.open(download.value.path()))
        assert "Simulated data" in page.evaluate("written")
        assert saved[:130].sum() > 2000 and saved[130:].sum() > 20_000, "the legend, and the brain"

        page.select_option("#nt-view", "brain")
        page.wait_for_selector("body[data-view='1']", state="attached")
        assert "Partner: rh vertex" in page.inner_text("#nt-pick")
        assert page.locator("#nt-sheet").is_hidden()


@pytest.mark.parametrize("lacking", ["WebGL", "missing or incomplete"])
def test_the_page_says_what_it_lacks(mapped, tmp_path, lacking):
    folder = shutil.copytree(mapped[0], tmp_path / "copy")
    if lacking == "WebGL":
        page = folder / "index.html"
        without = "<script>HTMLCanvasElement.prototype.getContext = () => null</script><title>"
        page.write_text(page.read_text("utf-8").replace("<title>", without, 1), "utf-8")
    else:
        next(folder.glob("*.ctm")).unlink()
    with browsing(folder, expects_errors=True) as page:  # pycortex's own scripts fail
        page.wait_for_selector("#nt-problem")
        assert lacking in page.inner_text("#nt-problem")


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
