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

# No client waits on these commands, and adopting may change every row.
_PATIENCE_SECONDS = 120

Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose key it is, or what it is for.")]


@app.command()
def create(
    name: Name,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Give it the conversions that were made without a key.")
    ] = False,
    data: DataOption = None,
) -> None:
    """Make a key and print it, this once. From then on, the service asks for a key."""
    with _open_keys(data) as keys:
        ownerless = keys.count_ownerless()
        print(keys.create(name, adopt))
    if adopt:
        typer.echo(f"Conversions adopted: {ownerless}.", err=True)
    elif ownerless:
        typer.echo(
            f"No key sees the conversions that were made without one ({ownerless}). "
            "`unonnx keys create OTHER --adopt` makes a key that does.",
            err=True,
        )


@app.command()
def rotate(
    name: Name,
    revoked: Annotated[
        bool, typer.Option("--revoked", help="Bring the key back if it has been revoked.")
    ] = False,
    webhook_secret: Annotated[
        bool,
        typer.Option(
            "--webhook-secret", help="Replace its webhook secret too, as you should after a leak."
        ),
    ] = False,
    data: DataOption = None,
) -> None:
    """Replace a key's secret and print the new one, this once. It keeps its conversions."""
    with _open_keys(data) as keys:
        print(keys.rotate(name, revoked=revoked, webhook_secret=webhook_secret))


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
        engine = open_database(load_settings(data_dir=data, database_timeout=_PATIENCE_SECONDS))
        try:
            yield Keys(engine)
        finally:
            engine.dispose()
