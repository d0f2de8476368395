"""Writes api.md from the docstrings: `python docs/make_api.py > docs/api.md`."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import markovmesh as mm


def signature(thing: Any) -> str:
    """The call's arguments, without annotations."""
    parameters = inspect.signature(thing).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(kept))


def text(thing: Any) -> str:
    """The docstring, with its section on parameters as a list."""
    prose, _, parameters = (inspect.getdoc(thing) or "").partition("Parameters\n----------\n")
    entries = re.findall(r"^(\S.*)\n((?:    .*\n?)+)", parameters, flags=re.MULTILINE)
    items = [f"- `{name}`: {' '.join(body.split())}" for name, body in entries]
    return "\n\n".join(filter(None, [prose.strip(), "\n".join(items)]))


def members(kind: type) -> Iterator[str]:
    if issubclass(kind, tuple):
        yield "Fields: " + ", ".join(f"`{field}`" for field in kind._fields) + "."
    elif not issubclass(kind, Warning):
        for name in sorted(name for name in dir(kind) if not name.startswith("_")):
            member = getattr(kind, name)
            call = signature(member) if callable(member) else ""
            yield f"**`.{name}{call}`**  \n{text(member)}".strip()


def sections(module: Any, prefix: str) -> Iterator[str]:
    things = {name: getattr(module, name) for name in module.__all__ if not name.startswith("_")}
    for name, thing in things.items():
        if not inspect.ismodule(thing):
            is_record = inspect.isclass(thing) and issubclass(thing, tuple | Warning)
            yield f"## {prefix}{name}"
            if not is_record:
                yield f"```text\n{name}{signature(thing)}\n```"
            yield text(thing)
            yield from members(thing) if inspect.isclass(thing) else ()
    for name, thing in things.items():
        if inspect.ismodule(thing):
            yield f"# markovmesh.{name}\n\n{text(thing)}"
            yield from sections(thing, f"{name}.")


if __name__ == "__main__":
    print("# API\n\nThis page is made from the docstrings by `docs/make_api.py`.\n")
    print("\n\n".join(sections(mm, "")))
