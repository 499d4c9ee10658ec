import gc
import io
import sys
from typing import NamedTuple

import pytest
import yaml

from controlplane.cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def holdfast(monkeypatch, capsys):
    """Runs a command in this process, with objects or text on standard input."""

    def run(*arguments, given=""):
        text = given if isinstance(given, str) else yaml.safe_dump_all(given, sort_keys=False)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        monkeypatch.setattr(sys, "argv", ["holdfast", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        gc.enable()
        return Result(ended.value.code or 0, *capsys.readouterr())

    return run
