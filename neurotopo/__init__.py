"""Does this network organise itself as visual cortex does?

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

from importlib.util import find_spec

import lazy_loader

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
if find_spec("torch") is None:
    # Using these names says what to install; listing them would break help() and `import *`.
    __all__ = [name for name in __all__ if name not in ("extract", "models", "place_units")]


def __dir__() -> list[str]:
    return list(__all__)
