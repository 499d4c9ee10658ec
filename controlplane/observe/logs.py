"""Structured logs on standard error, for our own lines and our libraries' alike."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logging(level: str = "info", log_format: str = "auto") -> None:
    """`auto` is text on a terminal and JSON elsewhere."""
    terminal = sys.stderr.isatty()
    renderer: Processor = structlog.processors.JSONRenderer()
    if log_format == "text" or (log_format == "auto" and terminal):
        # The default formatter prints local variables, which may hold keys. Quoting keeps text on its line.
        renderer = structlog.dev.ConsoleRenderer(
            colors=terminal, exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
        )
    stamps: list[Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso", utc=True),
    ]
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*stamps, structlog.stdlib.add_logger_name],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                renderer,
            ],
        )
    )
    # Libraries stay at warnings whatever the level: their debug lines hold request and response bodies.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger("holdfast")
    ours.setLevel(level.upper())
    structlog.configure(
        processors=[*stamps, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: ours,
    )
