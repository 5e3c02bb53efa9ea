"""The commands that manage the service's API keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from unonnx.cli.service import DataOption, start_up_errors

if TYPE_CHECKING:
    from unonnx.store.keys import Keys

app = typer.Typer(no_args_is_help=True, help="Manage the service's API keys.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose key it is, or what it is for.")]


@app.command()
def create(name: Name, data: DataOption = None) -> None:
    """Make a key and print it, this once. From then on, the service asks for a key."""
    with _open_keys(data) as keys:
        print(keys.create(name))


@app.command("list")
def list_keys(data: DataOption = None) -> None:
    """Show each key's name, when it was made, and whether it is revoked."""
    with _open_keys(data) as keys:
        found = keys.all()
        if not found:
            typer.echo("There are no keys.", err=True)
        width = max((len(key.name) for key in found), default=0)
        for key in found:
            state = f"revoked {key.revoked_at:%Y-%m-%d}" if key.revoked_at else "active"
            print(f"{key.name:{width}}  created {key.created_at:%Y-%m-%d}  {state}")


@app.command()
def revoke(name: Name, data: DataOption = None) -> None:
    """Refuse a key from now on."""
    with _open_keys(data) as keys:
        keys.revoke(name)


@contextmanager
def _open_keys(data: Path | None) -> Iterator["Keys"]:
    from unonnx.config.settings import load_settings
    from unonnx.store.database import open_database
    from unonnx.store.keys import Keys

    with start_up_errors():
        engine = open_database(load_settings(data))
        try:
            yield Keys(engine)
        finally:
            engine.dispose()
