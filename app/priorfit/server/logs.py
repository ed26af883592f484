"""Logs that hold no user data: no query strings, and tracebacks without their messages."""

import logging
import traceback

from priorfit.errors import PriorfitError

_LOGGERS = ("priorfit", "priorfit.store", "uvicorn.error", "uvicorn.access", "asyncio")

logger = logging.getLogger("priorfit")


def configure_logs() -> None:
    """Done by the application, so that it also holds when another program serves it."""
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_scrub)
    # It quotes the bytes of a damaged form, which the client hears about anyway.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger.addHandler(handler)
    logger.setLevel(logging.INFO)


def internal_error() -> PriorfitError:
    """What the client is told about a failure that has been logged."""
    detail = "The service failed through a fault of its own. Its log says where."
    return PriorfitError("internal_error", detail)


def _scrub(record: logging.LogRecord) -> bool:
    if record.name.startswith("uvicorn") and isinstance(record.args, tuple):
        record.args = tuple(a.partition("?")[0] if isinstance(a, str) else a for a in record.args)
    if record.exc_info and (error := record.exc_info[1]):
        frames = "".join(traceback.format_tb(error.__traceback__))
        record.exc_info, record.exc_text = None, frames + type(error).__name__
    return True
