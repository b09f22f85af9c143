"""Networks: extracting their activations, and training topographic ones. Needs the models extra.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import lazy_loader

from neurotopo.runtime.extras import require_extra

require_extra("models", "torch", purpose="Working with networks")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
