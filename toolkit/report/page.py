"""The page and its tables. Text is escaped here; arguments named `html` are markup already."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from edgeda.core.outputs import staged

REPORT = "report.html"
_END = "</main>"
_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1d2430;background:#fff;margin:0}
main{max-width:62rem;margin:auto;padding:1rem 1.25rem 3rem;overflow-wrap:anywhere}
h2{font-size:1.15rem;margin:2rem 0 .5rem;padding-top:.75rem;border-top:1px solid #dde1e7}
p{color:#4a5565;margin:.4rem 0}
.headline{color:#1d2430;font-size:1.2rem;font-weight:600}
.scroll{overflow-x:auto;margin:.6rem 0}
table{border-collapse:collapse;font-variant-numeric:tabular-nums;overflow-wrap:normal}
th,td{padding:.2rem .7rem;text-align:left}
th{font-weight:600}
.matrix td{text-align:center;min-width:1.4rem;padding:.2rem .4rem;border:1px solid #eef0f3}
.matrix thead th{text-align:center;padding:.2rem}
.bar{display:inline-block;height:.7rem;margin-right:.4rem}
.figures{display:grid;gap:1rem;grid-template-columns:repeat(auto-fit,minmax(14rem,1fr))}
figure{margin:0;max-width:31rem}
figcaption{font-weight:600}
svg{width:100%;font-size:11px;display:block}
svg[aria-label="loss curve"]{max-width:19rem}
.key{display:inline-block;margin-right:1rem}
"""


def write_page(folder: Path, title: str, html: Iterable[str]) -> Path:
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
    _replace(
        folder / REPORT,
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{_STYLE}</style>'
        f"</head><body><main><h1>{escape(title)}</h1>\n{''.join(html)}{_END}</body></html>\n",
    )
    return folder / REPORT


def add_section(folder: Path, title: str, *html: str) -> None:
    """Append a section to the folder's report, if it has one, replacing any of the same title."""
    path = folder / REPORT
    if path.is_file():
        earlier = re.compile(f'<section id="{_anchor(title)}">.*?</section>\n', re.DOTALL)
        page = earlier.sub("", path.read_text("utf-8", "replace"))
        _replace(path, page.replace(_END, section(title, *html) + _END))


def _replace(path: Path, page: str) -> None:
    with staged(path, overwrite=True) as new:
        new.write_text(page, "utf-8", "replace")


def _anchor(title: str) -> str:
    return "s" + hashlib.sha256(title.encode(errors="replace")).hexdigest()[:12]


def section(title: str, *html: str) -> str:
    return f'<section id="{_anchor(title)}"><h2>{escape(title)}</h2>{"".join(html)}</section>\n'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def headline(text: str) -> str:
    return f'<p class="headline">{escape(text)}</p>'


def table(head: Sequence[str], rows: Iterable[tuple[str, str]], kind: str = "plain") -> str:
    """Each row is its name, as text, and its cells, as markup."""
    top = "".join(f"<th>{escape(name)}</th>" for name in head)
    body = "".join(f"<tr><th>{escape(name)}</th>{html}</tr>" for name, html in rows)
    return (
        f'<div class="scroll"><table class="{kind}"><thead><tr>{top}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def cells(*texts: str) -> str:
    return "".join(f"<td>{escape(text)}</td>" for text in texts)


def facts(pairs: dict[str, str]) -> str:
    return table((), ((name, cells(text)) for name, text in pairs.items()))
