"""Serving a report or viewer to this machine's own browser."""

from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from neurotopo.runtime.paths import PathLike, local_path


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> Any:
        # A web page can point a name of its own at 127.0.0.1, but cannot hide that name.
        if urlsplit(f"//{self.headers.get('Host', '')}").hostname not in ("127.0.0.1", "localhost"):
            return self.send_error(HTTPStatus.FORBIDDEN)
        try:
            path = Path(self.translate_path(self.path))
            file = (path / "index.html" if path.is_dir() else path).resolve()
            is_served = file.is_file() and file.is_relative_to(self.directory)
        except (OSError, ValueError):
            is_served = False
        return super().send_head() if is_served else self.send_error(HTTPStatus.NOT_FOUND)

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-cache")  # a rerun changes files under the same names
        super().end_headers()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


def make_server(folder: PathLike, port: int = 0) -> ThreadingHTTPServer:
    """A server on 127.0.0.1 for the files inside `folder`; links out of it are not followed."""
    root = local_path(folder).resolve()
    if not (root / "index.html").is_file():
        raise FileNotFoundError(
            f"{root} has no index.html. Give the folder of `neurotopo run` or nt.export_viewer."
        )
    try:
        return ThreadingHTTPServer(("127.0.0.1", port), partial(_Handler, directory=str(root)))
    except OSError as error:
        raise OSError(f"Cannot use port {port} ({error.strerror}). Choose another.") from None
