"""HTML for notebooks. Text inherits the notebook's colours, so that it suits light and dark themes."""

import re
from collections.abc import Iterable
from html import escape

from ..core.finding import Finding

_COLOURS = {"fail": "#d9433b", "warn": "#d98e04", "clear": "#3a9a5c"}


def render_box(level: str, inner: str) -> str:
    edge = f"border-left:4px solid {_COLOURS.get(level, 'gray')}"
    return f'<div style="{edge};padding:2px 10px;margin:8px 0">{inner}</div>'


def _render_text(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(text)).replace("\n", "<br>")


def render_finding(finding: Finding) -> str:
    title = escape(f"{finding.level.upper()} {finding.code} ({finding.evidence})")
    message, advice = (_render_text(text) for text in (finding.message, finding.advice))
    return render_box(finding.level, f"<b>{title}:</b> {message}<br>{advice}")


def render_page(parts: Iterable[str], remarks: Iterable[str]) -> str:
    body = "".join([*parts, *(f'<div style="opacity:.8">{escape(line)}</div>' for line in remarks)])
    # These classes stop MathJax from typesetting a name that holds dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em">{body}</div>'
