"""Rejoins the words that a PDF splits, at a line's end or after a drop cap.

The page does not show whether the hyphen of "set-/off" is the word's own, so the rest of the text
has to tell.
"""

import regex

# These stand where a word was split: after a hyphen, and after a drop cap that may be a word.
AFTER_HYPHEN, AFTER_INITIAL = "\x02", "\x03"
_SPLIT = regex.compile(rf"\b(\w++)([-‐\xad]{AFTER_HYPHEN}|{AFTER_INITIAL})(?=(\w*+))")
_SPLIT_WORD = regex.compile(rf"\b\w++(?:[-‐\xad]?[{AFTER_HYPHEN}{AFTER_INITIAL}]\w*+)++")
_COMPOUND = regex.compile(r"\b(?=(\w++)([-‐])(\w++))")
_SUSPENDED = regex.compile(r"(?:and|or) \w+-|(?:und|oder) ")  # as in "pre- and post-war"
_SUFFIX = regex.compile(r"(?:[st]ion|ing|ment|ly|ness|ture|tive|ity|ble|ance|ence|ed|er|est)s?")
# These begin English compounds more often than they are a longer word's first syllable.
_COMPOUNDING = regex.compile(
    r"(?i:cross|full|half|high|long|low|non|one|self|short|third|three|two|well"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)"
)


def whole_words(text: str, is_from_tex: bool) -> tuple[str, list[str]]:
    """Return the text with its words rejoined, and those whose spelling was only a guess."""
    splits = list(_SPLIT.finditer(text))
    if not splits:
        return text.replace(AFTER_HYPHEN, ""), []
    spelling, guessed = _Spelling(text, splits, is_from_tex), dict[str, None]()

    def rejoined(split: regex.Match) -> str:
        if (seam := spelling.known(split)) is None:
            seam = spelling.guess(split)
            guessed[split[1] + seam + split[3]] = None
        return str(split[1] + seam)

    return _SPLIT.sub(rejoined, text).replace(AFTER_HYPHEN, ""), list(guessed)


class _Spelling:
    """What a text's other words say should stand between the halves of a split one."""

    def __init__(self, text: str, splits: list[regex.Match], is_from_tex: bool) -> None:
        rest = _SPLIT_WORD.sub(" ", text)
        self._as_written = set(regex.findall(r"\w+", rest))
        self._words = {word.lower() for word in self._as_written}
        compounds = _COMPOUND.findall(rest.lower())
        self._compounds = {(first, second) for first, _, second in compounds}
        # Browsers split words with U+2010, and leave a word's own hyphen as it was typed.
        self._marks_splits = "‐" not in rest and any(it[2][0] == "‐" for it in splits)
        # TeX hyphenates by default. Without hyphenation, few hyphens fall at the end of a line.
        known = [self.known(it) for it in splits]
        self._is_hyphenated = is_from_tex or (
            3 * known.count("") > known.count("-") or len(splits) > 2 + len(compounds) / 3
        )

    def known(self, split: regex.Match) -> str | None:
        first, hyphen, second = split[1], str(split[2][0]), split[3]
        if hyphen == "\xad":
            return ""
        if hyphen != AFTER_INITIAL:
            if self._marks_splits:
                return "" if hyphen == "‐" else hyphen
            is_new_word = not second[:1].isalpha() or (second[0].isupper() and not first.isupper())
            if is_new_word or (first.lower(), second.lower()) in self._compounds:
                return hyphen
        return "" if (first + second).lower() in self._words else None

    def guess(self, split: regex.Match) -> str:
        first, hyphen, second = split[1], str(split[2][0]), split[3]
        is_word = first.lower() in self._words, second in self._as_written
        if hyphen == AFTER_INITIAL:
            return " " if second.lower() in self._words else ""
        if _SUSPENDED.match(split.string, split.end()):
            return f"{hyphen} "
        if _SUFFIX.fullmatch(second):
            return ""
        is_in_compound = split.string[split.start() - 1] in "-‐" and is_word[0]
        is_two_words = all(is_word) and min(len(first), len(second)) > 3
        is_compound = is_in_compound or is_two_words or _COMPOUNDING.fullmatch(first)
        return "" if self._is_hyphenated and not is_compound else hyphen
