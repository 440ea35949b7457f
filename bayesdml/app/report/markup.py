"""The pieces of HTML that the page is made of. Users' text passes through `escaped`."""

import html
import re

SHORT_TEXT, _LONGEST_TEXT = 20, 300
ROW_HEAD = '<th class="number">Row <small>from 0</small></th>'
# Control characters, and those that reorder the text around them.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str, longest: int = _LONGEST_TEXT) -> str:
    # Long names tend to differ at their ends, so the middle goes.
    if len(text) > longest:
        text = text[: longest // 2 - 1] + "\u2026" + text[-(longest // 2) :]
    return html.escape(_UNPRINTABLE.sub("\ufffd", text))


def user_text(text: str, longest: int = 56) -> str:
    """The user's text, kept from affecting its surroundings. The tooltip shows what is cut."""
    return f'<bdi title="{escaped(text)}">{escaped(text, longest)}</bdi>' if text else "<i>no label</i>"


def html_table(name: str, heads: list[str], rows: list[str], kind: str = "") -> str:
    body = "\n".join(f"<tr>{row}</tr>" for row in rows)
    return (
        f'<div class="scroll"><table id="{name}" class="{kind}">\n<thead><tr>{"".join(heads)}</tr></thead>\n'
        f"<tbody>\n{body}\n</tbody></table></div>"
    )


def percent(probability: float) -> str:
    """Rounding must not claim certainty."""
    return "&gt;99.9%" if probability > 0.999 else "&lt;0.1%" if probability < 0.001 else f"{probability:.1%}"
