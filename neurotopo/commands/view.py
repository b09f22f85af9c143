"""`neurotopo view`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer


def view(
    folder: Annotated[Path, typer.Argument(help="A study's folder, or an exported viewer.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
) -> None:
    """Serve a report and its WebGL viewers on 127.0.0.1, until Ctrl-C."""
    from neurotopo.commands.server import make_server

    with make_server(folder, port) as server, contextlib.suppress(KeyboardInterrupt):
        typer.echo(f"Open http://127.0.0.1:{server.server_port}/ (Ctrl-C stops the server)")
        server.serve_forever()
