"""The colours of every page, terminal and plot, and the words of their legend.

Blue is an effect toward what the legend names, orange an effect away from it, and grey no clear
effect. Neither colour means good or bad, so a count, a size or a check's verdict has neither.
Blue and orange stay apart under every common colour blindness.
"""

COLOURS = {"for": "#1a7cd4", "against": "#e27a0a", "unclear": "#969da6", "neutral": "#5b6b80"}
INK, SOFT = "#1b1f24", "#59616b"
# A terminal may be dark or light. These inks read on both, and so does black on these tints.
TERMINAL_INKS = {"for": "#3d94d9", "against": "#d9821f", "unclear": "dim", "neutral": ""}
TERMINAL_TINTS = {
    "for": ("#d7e8f7", "#a5cdf0", "#62aceb"),
    "against": ("#fbe3c8", "#f7c389", "#f29e42"),
}


def toward(outcome: str, rival: str | None = None) -> tuple[str, str]:
    """Say what blue and orange mean where effects count for a label or a decision."""
    return f"for {outcome}", f"for {rival}" if rival else "against it"


def raising(quantity: str) -> tuple[str, str]:
    """Say what blue and orange mean where effects move a number, such as "score"."""
    return f"raises the {quantity}", "lowers it"
