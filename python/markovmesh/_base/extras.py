"""Optional dependencies, and the extras that install them."""

import importlib
from types import ModuleType


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say that `purpose` needs it and which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module}, which cannot be imported ({error}); "
            f"install it with: pip install 'markovmesh[{extra}]'",
            name=module,
        ) from error
