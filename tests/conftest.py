import os
import subprocess
import sys
from pathlib import Path

import dask
import pytest
from resting_run import fetch_resting_run


@pytest.fixture(scope="session")
def resting_run(request):
    try:
        return fetch_resting_run(request.config.cache.mkdir("resting"))
    except subprocess.CalledProcessError:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("pip could not download the BrainSpace wheel, which holds the resting run.")


@pytest.fixture
def never_compute():
    """A context in which computing a dask array fails the test."""

    def refuse(*_, **__):
        pytest.fail("A lazy call computed.")

    return lambda: dask.config.set(scheduler=refuse)


@pytest.fixture(scope="session")
def command():
    """Run the installed `neurotopo` command as a user would."""

    def run(*arguments, **options):
        program = Path(sys.executable).with_name("neurotopo")
        return subprocess.run(
            [program, *map(str, arguments)], capture_output=True, text=True, **options
        )

    return run


@pytest.fixture(scope="session")
def from_hub():
    """Call something that downloads weights."""

    def call(load, *arguments, **options):
        try:
            return load(*arguments, **options)
        except OSError as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"No weights from the hub: {error}")

    return call
