"""Logs on standard error: JSON Lines for collectors, or text for people."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from toprecs.output import printable

_NOT_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    """What the caller passed as `extra`."""
    return {name: value for name, value in vars(record).items() if name not in _NOT_FIELDS}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat("T", "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        fields = {name: value for name, value in _fields(record).items() if name not in entry}
        return json.dumps(entry | fields, default=str)


class Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value!r}" for name, value in _fields(record).items())
        time = self.formatTime(record, "%H:%M:%S")
        return printable(f"{time} {record.levelname.lower():7} {record.message}{fields}")


def configure(level: str = "info", style: str = "auto") -> None:
    """Take over the process's logging. The style "auto" is text on a terminal, or else JSON."""
    handler = logging.StreamHandler()
    as_text = style == "text" or (style == "auto" and sys.stderr.isatty())
    handler.setFormatter(Text() if as_text else JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    ours = logging.getLogger("toprecs")
    ours.setLevel(level.upper())
    # kafka-python logs every retry as an error. The service says what matters, once.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    # Libraries only ever warn.
    logging.getLogger().setLevel(max(ours.level, logging.WARNING))
