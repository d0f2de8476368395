"""The `markovmesh` command."""

import atexit
import gc
import importlib
from collections.abc import Sequence

import click

from .. import __version__
from .._base.termination import unwinding_on_termination

# Each is a module of `commands` that defines `command`, imported only when it is asked for.
_COMMANDS = [
    "segment",
    "train",
    "predict",
    "evaluate",
    "measure",
    "sample",
    "distance",
    "index",
    "search",
    "cuts",
    "changes",
]

_INTERRUPTED = 130


class _LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        return command


@click.group(cls=_LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="%(prog)s %(version)s")
def _markovmesh() -> None:
    """Hidden Markov models for images."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    # Python's last search for garbage walks all that was imported; our files are closed by then.
    atexit.register(gc.freeze)
    # Imports make many objects and no garbage, and searching them is a tenth of a short command.
    gc.set_threshold(10_000)
    try:
        with unwinding_on_termination():
            return int(_markovmesh.main(arguments, "markovmesh", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        click.echo(f"error: {error.format_message()}", err=True)
        return error.exit_code
    except click.Abort:
        click.echo("interrupted", err=True)
        return _INTERRUPTED
