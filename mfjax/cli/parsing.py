"""tyro, with its complaints as exceptions."""

import contextlib
import io
import re
from typing import Any

import tyro


def parse(
    target: Any, arguments: list[str], prog: str, description: str | None = None, **options: Any
) -> Any:
    """`target` called with the flags in `arguments`. A mistake in them is a `ValueError` of one line."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(target, args=arguments, prog=prog, description=description, **options)
    except SystemExit as stop:
        if not stop.code:
            raise
        inside_box = re.findall(r"│(.*)│", re.sub(r"\x1b\[[\d;]*m", "", complaint.getvalue()))
        cause = re.split(r"─+", " ".join(inside_box))[0].strip(" .")
        raise ValueError(f"{cause or complaint.getvalue()}; see `{prog} --help`") from None
