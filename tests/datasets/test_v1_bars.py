import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr

import neurotopo as nt


def test_the_fields_and_the_pictures_predict_the_responses(real_data):
    brain, bars = nt.open_v1_bars(real_data / "v1_bars")
    assert brain.shape == (2365, 150) and bars.shape == (150, 45, 80)
    good = brain[brain.field_r2 > 0.6]
    x, y, sd = (good[f"field_{name}"].reset_coords(drop=True) for name in ("x", "y", "sd"))
    fields = np.exp(-((bars.field_x - x) ** 2 + (bars.field_y - y) ** 2) / (2 * sd**2))
    predicted = nt.convolve_hrf(xr.dot(fields, bars.astype(float)), t_r=brain.t_r)
    assert xr.corr(predicted, good, "image").mean() > 0.6


def test_it_is_fetched_once_and_checked(real_data, tmp_path, monkeypatch):
    site = shutil.copytree(real_data / "v1_bars", tmp_path / "site", copy_function=shutil.copyfile)
    site.chmod(0o700)
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        catalog = tmp_path / "catalog.yaml"
        catalog.write_text(f"v1_bars: {{address: 'http://127.0.0.1:{server.server_port}'}}")
        monkeypatch.setenv("NEUROTOPO_CATALOG", str(catalog))
        monkeypatch.delenv("V1_BARS_ROOT", raising=False)
        fields = site / "gauss_parameters.tsv"
        fields.write_bytes((original := fields.read_bytes())[:-20])
        with pytest.raises(OSError, match="checksum"):
            nt.open_v1_bars(progress=False)
        with pytest.raises(ValueError, match="not the published file"):
            nt.open_v1_bars(site)
        fields.write_bytes(original)
        fetched, _ = nt.open_v1_bars(progress=False)
        server.shutdown()
    xr.testing.assert_identical(nt.open_v1_bars()[0], fetched)
