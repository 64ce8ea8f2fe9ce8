"""Saving a page without harm to the file that is there."""

import re
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from likelihoodist._errors import InputError

_STARTS_AS_HTML = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype\s+html|html)\b", re.IGNORECASE)


def check_replaceable(path: Path) -> None:
    """Refuse an existing file, unless it is empty, or is HTML by its name or its first tag."""
    if not path.exists():
        return
    if path.is_file():
        # Opening it for writing also respects a read-only file, which renaming over it would not.
        with path.open("r+b") as file:
            start = file.read(1024)
        if not start or _STARTS_AS_HTML.match(start) or path.resolve().suffix.lower() == ".html":
            return
    raise InputError(
        f"{str(path)!r} exists and is not an HTML file, so the report will not replace it. Give "
        "another name, such as 'report.html'."
    )


def save(text: str, path: Path) -> None:
    """Write beside the file and then rename, so that it is either as it was or complete."""
    target = path.resolve()  # A symbolic link stays a link.
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r}. Create it first.")
    with TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(text.encode())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
