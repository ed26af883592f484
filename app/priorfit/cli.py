"""Regression with priors, as a web service.

Start with `priorfit serve`, then try `priorfit fit --help` in another terminal.
"""

# Each command imports what it needs, so that `serve` and `--help` start quickly.

import argparse
import json
import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from inspect import cleandoc
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import priorfit
from priorfit import display

Command = Callable[[Namespace], None]

_Parser: Any = partial(
    ArgumentParser, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
)
_STDIN = Path("-")
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "FILE": {"type": Path, "help": "A table: CSV, xlsx, Parquet, Arrow or JSON; - for stdin."},
    "EXPORT": {"type": Path, "help": "A model's file; - for stdin."},
    "COPY": {"type": Path, "help": "The file to make."},
    "ID": {"help": "A stored model."},
    "[ID]": {"nargs": "?", "help": "A stored model, unless there is --local."},
    "VERSION": {"type": int},
    "--local": {"type": Path, "metavar": "MODEL", "help": "A model's file, in place of a service."},
    "--scheduler": {"help": "With --local and a folder or glob, a Dask cluster's address."},
    "--rows": {"action": "store_true", "help": "Export the rows held for updates too."},
    "--json": {"action": "store_true", "help": "Print the model as JSON."},
    "--version": {"type": int, "help": "Of the model; left out, the latest."},
    "-o/--output": {"type": Path, "help": "Write here instead of to stdout."},
    "--id": {"required": True, "help": "To store it under."},
    "--replace": {"action": "store_true", "help": "Overwrite the model of this ID."},
    "--url": {"help": "Where the service is: PRIORFIT_URL, or else http://localhost:8000."},
    "--api-key": {"help": "The service's key, if any: PRIORFIT_API_KEY."},
    "--host": {"help": "127.0.0.1 by default."},
    "--port": {"type": int, "help": "8000 by default."},
    "--workers": {"type": int, "help": "1 by default."},
    "--store": {"help": "A SQLite file (priorfit.db), a postgresql:// URL, or `memory`."},
}
# Where a flag takes a shorter spelling than its option's schema tells of.
_HELP = {
    "prior": "By its name, or as JSON, for each coefficient that --priors leaves out.",
    "cv": "Score on held-out folds: 5, loo, a column, or JSON.",
}
_COMMANDS: dict[str, tuple[Command, list[str], str | None]] = {}


def _command(arguments: str, options: str | None = None) -> Callable[[Command], None]:
    """A command takes these of `_ARGUMENTS`, and a flag for each field of the schema `options`."""
    return lambda run: _COMMANDS.update({run.__name__: (run, arguments.split(), options)})


@_command("--host --port --workers --store")
def serve(given: Namespace) -> None:
    """Start the service. Each option is also the variable PRIORFIT_<NAME>.

    Examples:
      priorfit serve
      PRIORFIT_API_KEY=secret priorfit serve --host 0.0.0.0 --workers 4
    """
    from priorfit.server.serve import serve

    serve(**vars(given))


@_command("FILE --local --scheduler --rows --json --url --api-key", "FitOptions")
def fit(given: Namespace) -> None:
    """Fit a model to FILE, store it in the service or in a local file, and print it.

    Examples:
      priorfit fit sales.csv --id demand --formula 'log(units) ~ log(price) + ads + store'
      priorfit fit sales.csv --local demand.json --target units --prior laplace --cv 10
      priorfit fit sales/ --local demand.json --target units --scheduler tcp://127.0.0.1:8786
      priorfit fit sales.csv --target units --priors '{"ads": {"type": "normal", "lower": 0}}'
    """
    if given.scheduler and not (given.local and find_spec("distributed")):
        sys.exit('--scheduler needs --local, and Dask: pip install ".[dask]".')
    cluster = given.scheduler and import_module("distributed").Client(given.scheduler)
    with cluster or nullcontext(), _table(given, "Fitting") as table:
        local = partial(priorfit.fit, scheduler=cluster, progress=getattr(given, "track", iter))
        model = (local if given.local else _client(given).fit)(table, **given.options)
    if given.local:
        _save(given.local, model.export(rows=given.rows))
    print(json.dumps(model.to_dict(), indent=2) if given.json else model)


@_command("[ID] FILE --local --rows --json --url --api-key", "UpdateOptions")
def update(given: Namespace) -> None:
    """Add the rows of FILE to a model, and print it.

    Examples:
      priorfit update demand this_week.csv --forget 0.95
      priorfit update --local demand.json this_week.csv --dry-run
    """
    model = _local_model(given)
    # A file that holds rows goes on holding them.
    rows = given.rows or bool(model and model.export(rows=True) != model.export())
    with _table(given, "Updating") as table:
        update = model.update if model else partial(_client(given).update, given.id)
        model = update(table, **given.options)
    if given.local and not given.options.get("dry_run"):
        _save(given.local, model.export(rows=rows))
    print(json.dumps(model.to_dict(), indent=2) if given.json else model)


@_command("[ID] FILE --local --version -o/--output --url --api-key", "PredictOptions")
def predict(given: Namespace) -> None:
    """Predict each row of FILE, and write CSV with intervals.

    Examples:
      priorfit predict demand next_week.csv > forecast.csv
      priorfit predict --local demand.json next_week.parquet --level 0.8 -o forecast.csv
    """
    from priorfit.tables.writers import write_csv

    model = _local_model(given)
    with _table(given, "Predicting") as table:
        predict = model.predict if model else partial(_client(given).predict, given.id)
        reply = predict(table, version=given.version, **given.options)
    for line in display.warning_lines(reply):
        print(line, file=sys.stderr)
    write = given.output.write_bytes if given.output else sys.stdout.buffer.write
    write(write_csv({name: cells for name, cells in reply.items() if hasattr(cells, "dtype")}))


@_command("ID --url --api-key")
def versions(given: Namespace) -> None:
    """List the versions that are kept of a model."""
    for kept in _client(given).versions(given.id):
        print("{version:>6}  {created}  {rows:,} rows".format_map(kept))


@_command("ID VERSION --url --api-key")
def rollback(given: Namespace) -> None:
    """Store an earlier VERSION of a model as its latest, and print it."""
    print(_client(given).rollback(given.id, given.version))


@_command("ID --version --rows --url --api-key")
def export(given: Namespace) -> None:
    """Print a stored model as JSON, which loads into any service or Python process."""
    sys.stdout.buffer.write(_client(given).export(given.id, given.version, rows=given.rows))


@_command("EXPORT --id --replace --url --api-key")
def load(given: Namespace) -> None:
    """Store an exported model in the service, and print it."""
    content = sys.stdin.buffer.read() if given.export == _STDIN else given.export
    print(_client(given).load(given.id, content, replace=given.replace))


@_command("COPY --store")
def backup(given: Namespace) -> None:
    """Write a consistent copy of a SQLite store, even while it is being served."""
    from priorfit.store.sqlite import back_up

    back_up(given.store or os.environ.get("PRIORFIT_STORE") or "priorfit.db", given.copy)


def _client(given: Namespace) -> "priorfit.Client":
    url = given.url or os.environ.get("PRIORFIT_URL") or "http://localhost:8000"
    return priorfit.Client(url, given.api_key or os.environ.get("PRIORFIT_API_KEY"), retries=3)


def _local_model(given: Namespace) -> "priorfit.FittedModel | None":
    if bool(given.id) == bool(given.local):
        sys.exit("Give ID FILE, or --local MODEL FILE.")
    return priorfit.load(given.local) if given.local else None


def _save(file: Path, export: bytes) -> None:
    """An earlier model is replaced in one step, so that a full disk cannot cost it."""
    if not file.is_file():
        file.write_bytes(export)
        return
    file = file.resolve()
    with TemporaryDirectory(dir=file.parent) as folder:
        (staged := Path(folder, file.name)).write_bytes(export)
        shutil.copymode(file, staged)
        staged.replace(file)


@contextmanager
def _table(given: Namespace, work: str) -> Iterator[BinaryIO | Path]:
    """A terminal shows how much of the file is sent, then the work: its time, and each pass."""
    if (file := given.file) == _STDIN or not sys.stderr.isatty():
        yield sys.stdin.buffer if file == _STDIN else file
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    description, bar, percent, _ = Progress.get_default_columns()
    columns = (SpinnerColumn(), description, bar, percent, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        sending = f"Sending {escape(display.printable(file.name))}"
        sent = not given.local and file.is_file()
        with progress.open(file, "rb", description=sending) if sent else nullcontext(file) as table:
            given.track = partial(progress.track, task_id=progress.add_task(work, total=None))
            yield table


def _parse(parser: ArgumentParser, schema: str, words: list[str]) -> Namespace:
    """With a flag for each of a route's `options`, which are read as the fields of a form are."""
    from priorfit.schemas import fit
    from priorfit.server.workers.options import gather_options

    fields = getattr(fit, schema).model_json_schema()["properties"]
    for name, field in fields.items():
        shapes = [shape for shape in field.get("anyOf", [field]) if shape.get("type") != "null"]
        about = shapes[-1] | field
        said = _HELP.get(name, about.get("description", "")).replace("%", "%%")
        flag: dict[str, Any] = {"help": said}
        if about.get("type") == "boolean":
            flag["action"] = argparse.BooleanOptionalAction
        elif "items" in about and "$ref" not in about["items"]:
            flag = {"action": "append", "help": f"{said} Repeat the flag for each."}
        elif "enum" in about:
            flag["metavar"] = "|".join(about["enum"])
        parser.add_argument(f"--{name.replace('_', '-')}", **flag)
    given = parser.parse_intermixed_args(words)
    options = {name: value for name in fields if (value := getattr(given, name)) is not None}
    if not (folds := options.get("cv", "{")).lstrip().startswith("{"):
        options["cv"] = {"folds": int(folds) if folds.isdecimal() else folds}
    texts = [(name, options.pop(name)) for name in fields if isinstance(options.get(name), str)]
    return Namespace(**vars(given), options=gather_options(texts, options))


def _run(words: list[str]) -> None:
    top = _Parser("priorfit", description=__doc__)
    commands = top.add_subparsers(metavar="COMMAND", required=True, parser_class=_Parser)
    for name, (run, _, _) in _COMMANDS.items():
        about = cleandoc(run.__doc__ or "")
        commands.add_parser(name, help=about.partition("\n")[0], description=about)
    if not words or words[0] not in _COMMANDS:
        top.parse_args(words or ["--help"])  # Exits with the help, or names the mistake.
    parser, (run, arguments, schema) = commands.choices[words[0]], _COMMANDS[words[0]]
    for name in arguments:
        if name.startswith("-"):
            parser.add_argument(*name.split("/"), **_ARGUMENTS[name])
        else:
            bare = name.strip("[]")
            parser.add_argument(bare.lower(), metavar=bare, **_ARGUMENTS[name])
    run(_parse(parser, schema, words[1:]) if schema else parser.parse_args(words[1:]))


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        _run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As under `| head`. An ordinary exit would try to flush again.
        os._exit(1)
    except priorfit.PriorfitError as error:
        sys.exit(display.printable(str(error)))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
