"""One HTML page that holds everything it shows and runs no script, and saving it safely."""

import base64
import io
import re
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from likelihoodist._display import canvas
from likelihoodist._display.summary import Summary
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


_STYLE = """
body { max-width: 58rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; color: #22262a;
  background: #fff; font: 1rem/1.5 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { font-size: 1.7rem; line-height: 1.2; }
h2 { margin-top: 2.2rem; font-size: 1.2rem; border-bottom: 1px solid #c3c7cc; }
h3 { margin: 1.5rem 0 0.3rem; font-size: 1rem; }
p, ol, figcaption, footer { max-width: 46rem; }
/* The shadow shows only while there is more of the table to the right. */
.scroll { overflow-x: auto;
  background: linear-gradient(to left, #fff 60%, #fff0) right / 2rem 100% no-repeat local,
    linear-gradient(to left, #0004, #0000) right / 0.7rem 100% no-repeat scroll; }
table { border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums; }
caption { display: none; }
th, td { padding: 0.2rem 0.9rem 0.2rem 0; vertical-align: top; }
thead th { border-bottom: 1px solid #22262a; white-space: nowrap; }
tbody tr { border-bottom: 1px solid #e6e8ea; }
tbody th { max-width: min(20rem, 45vw); font-weight: 500; }
.number { white-space: nowrap; }
thead + tbody td:not(.number) { min-width: 6rem; max-width: 20rem; }
.figures { display: grid; gap: 1.5rem 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(24rem, 100%), 1fr)); }
figure { margin: 0; break-inside: avoid; }
img { max-width: 100%; }
summary { cursor: pointer; }
figcaption, ol, summary, footer { font-size: 0.9rem; color: #4a5056; }
ol { padding-left: 1.4rem; }
footer { margin-top: 2rem; }
@media (max-width: 36rem) { table { font-size: 0.8rem; } th, td { padding-right: 0.6rem; } }
@media print { .scroll { overflow: visible; } table { font-size: 0.75rem; } }
"""


@dataclass(frozen=True)
class Picture:
    """A plot that is yet to be drawn. `draw` takes ``ax=``."""

    caption: str
    draw: Callable[..., object]
    height: float = canvas.HEIGHT
    width: float = canvas.WIDTH


def figure_html(picture: Picture) -> str:
    """Draw a picture, without pyplot, so that the user's own figures are not disturbed."""
    settings = {
        "svg.fonttype": "none",
        "svg.hashsalt": "likelihoodist",
        "svg.image_inline": True,
        "font.size": 11,
    }
    with canvas.matplotlib("style").context(["default", settings]), warnings.catch_warnings():
        # The browser sets the text, in fonts of its own.
        warnings.filterwarnings(
            "ignore", "Glyph .* missing from|Matplotlib currently does not support"
        )
        figure = canvas.matplotlib("figure").Figure()
        picture.draw(ax=(ax := canvas.plain_axes(figure, picture.height, picture.width)))
        figure.get_layout_engine().execute(figure)
        canvas.thin_ticks(ax)
        figure.savefig(stream := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
    caption = escape(picture.caption)
    return (
        f'<figure><img src="{source}" alt="{caption}">\n<figcaption>{caption}</figcaption></figure>'
    )


def omission_html(reason: str) -> str:
    """Stand in for a picture that could not be drawn."""
    return f"<p>{escape(reason)}</p>"


def page(title: str, opening: str, summary: Summary, figures: Sequence[str], version: str) -> str:
    """Assemble the page. It opens with the finding and the first figure."""
    # The tables scroll on a narrow screen, so their titles stand outside them.
    facts, *tables = (f'<div class="scroll">{table.as_html()}</div>' for table in summary.tables)
    titles = (f"<h3>{escape(table.title)}</h3>" for table in summary.tables[1:])
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">",
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
        f"<h1>{escape(title)}</h1>\n<p>{escape(opening)}</p>",
        *figures[:1],
        f"<h2>Model</h2>\n{facts}\n<h2>Tables</h2>",
        *(line for pair in zip(titles, tables, strict=True) for line in pair),
        f"<h3>Notes</h3>\n{summary._notes_html()}",
        *(
            ['<h2>More plots</h2>\n<div class="figures">', *figures[1:], "</div>"]
            if figures[1:]
            else []
        ),
        "<footer>A weight says how much better one hypothesis explains the data than another, if "
        "the model is right. It is not the probability that either is true, and does not show that "
        f"an effect is large or causal.<br>Made with likelihoodist {escape(version)}.</footer>",
        "</body>\n</html>\n",
    ]
    return "\n".join(lines)
