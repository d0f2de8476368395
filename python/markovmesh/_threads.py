"""Where the extension looks for the thread limit."""

from ._base.threads import count

__all__ = ["count"]
