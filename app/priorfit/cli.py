"""The `priorfit` command."""

import sys
from typing import Annotated

import typer

from priorfit.errors import PriorfitError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def priorfit() -> None:
    """Regression with priors, as a web service."""


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    workers: Annotated[int | None, typer.Option(show_default="1")] = None,
    store: Annotated[
        str | None,
        typer.Option(
            help="A SQLite file, a postgresql:// URL, or `memory`.", show_default="priorfit.db"
        ),
    ] = None,
) -> None:
    """Start the service. Each option is also the variable PRIORFIT_<NAME>."""
    from priorfit.server.serve import serve

    serve(host=host, port=port, workers=workers, store=store)


def main() -> None:
    try:
        app()
    except PriorfitError as error:
        sys.exit(str(error))
