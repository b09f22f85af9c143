"""Optional dependencies."""

from importlib.util import find_spec


def require_extra(extra: str, module: str, *, purpose: str) -> None:
    if find_spec(module) is None:
        raise ModuleNotFoundError(
            f"{purpose} needs the '{extra}' extra, but {module} is not installed. "
            f'In a clone of neurotopo, run: pip install ".[{extra}]"'
            f' (or with its URL: pip install "neurotopo[{extra}] @ git+URL")',
            name=module,
        )
