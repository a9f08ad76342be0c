"""Finds the quoted replies and signatures of an email, which are not its writer's message."""

from collections.abc import Iterator, Sequence

import regex

from chunkwise.text.languages import SENTENCE_OPENERS
from chunkwise.text.lines import Line
from chunkwise.text.markup import html_to_text

_QUOTE_MARK = regex.compile(r">|&gt;")
_COMPARISON = regex.compile(r"(?:>|&gt;)\s?[=\d.$]")
_WROTE = regex.compile(
    r"(?i:\b(?:wrote|writes|said|schrieb|écrit|escribió|scritto|schreef|escreveu|skrev|napisał)\b"
    r"|写道|寫道|書きました|@).{0,120}[:：]$"
)
_DATED = regex.compile(r"(?:On|Am|Le|El|Il|Op|Em|Den|At) .{0,80}\d")
_FORWARDED = regex.compile(
    r"(?i:[-_]{2,}+\s*+(?:original|forwarded|ursprüngliche|weitergeleitete|message d|mensaje)"
    r".{0,80}[-_]{2}$|begin forwarded message:$)"
)
_FROM = regex.compile(r"\*{0,2}(?:From|Von|De) ?:\*{0,2} ")
_HEADER = regex.compile(r"\*{0,2}(?:Sent|Date|To|Subject|Gesendet|An|Envoyé|Enviado) ?:")
_RULE = regex.compile(r"[-_=]{5,}")

_SIGN_OFF = regex.compile(
    r"(?i:(?:(?:many |with )?thanks(?: again| a lot| so much| in advance)?|thx|thank you"
    r"(?: very much| again| in advance)?|(?:thanks (?:and|&) )?(?:with )?(?:(?:very )?best |kind"
    r"(?:est)? |warm(?:est)? |many )?(?:regards|wishes)|(?:all the )?best|cheers|br|rgds|warmly"
    r"|(?:yours )?(?:sincerely|faithfully|truly|respectfully|cordially)(?: yours)?|yours|take care"
    r"|(?:mit )?(?:freundliche|beste|viele|liebe|herzliche)n? grü(?:ß|ss)en?|gru(?:ß|ss)|mfg|lg|vg"
    r"|danke|(?:bien )?(?:cordialement|à vous)|merci|(?:un )?saludos?(?: cordiales)?|atentamente"
    r"|gracias|(?:cordiali|distinti) saluti|met vriendelijke groet(?:en)?|atenciosamente))"
    r"(?:(?P<mark>[,.!]{0,3})"
    r"|[,.!]? ?[-–—,]? (?P<name>\p{Lu}[\w.'’-]{0,20}(?: \p{Lu}[\w.'’-]*){0,2}))$"
)
_DELIMITER = regex.compile(r"--$|—$")
_SENT_FROM = regex.compile(
    r"(?i:sent (?:from|via) .{1,50}|get outlook for \w+|von meinem .{1,30} gesendet)$"
)
_CONTACT = regex.compile(r"@|www\.|https?://|\d[\d ().-]{6,}\d")
_STOP = regex.compile(r"[.!?]$")
_POSTSCRIPT = regex.compile(r"(?i:p\.? ?p?\.?s\b)")
_MOST_SIGNATURE_LINES, _LONGEST_SIGNATURE_LINE = 15, 120


def quotes_and_signatures(lines: Sequence[Line], is_chat: bool) -> Iterator[tuple[range, str]]:
    """Yield the lines of each quoted reply and signature, with its kind, in order."""
    texts = [html_to_text(line.text).strip() if line.kind != "code" else "" for line in lines]
    start = 0
    for quote in [*_quotes(lines, texts), range(len(lines), len(lines))]:
        if not is_chat and (signature := _signature(texts, start, quote.start)):
            yield signature, "signature"
        if quote:
            yield quote, "quoted"
        start = quote.stop


def _quotes(lines: Sequence[Line], texts: list[str]) -> Iterator[range]:
    def is_marked(at: int) -> bool:
        return at < len(lines) and (
            lines[at].kind == "quoted" or bool(_QUOTE_MARK.match(texts[at]))
        )

    at = 0
    while at < len(lines):
        body = at + _attribution_lines(texts, at)
        if _begins_earlier_mail(texts, at) or (
            body > at and _DATED.match(texts[at]) and body < len(lines) and not is_marked(body)
        ):  # nothing marks where such a quotation ends
            yield range(at, len(lines))
            return
        stop = body
        while is_marked(stop):
            stop += 1
        # A wrapped line of prose may begin with ">", and so may a reading such as ">120".
        is_prose = body == at and all(_COMPARISON.match(it) for it in texts[at:stop])
        if stop > body and not is_prose:
            yield range(at, stop)
        at = max(stop, at + 1) if stop > body else at + 1


def _attribution_lines(texts: list[str], at: int) -> int:
    """Return how many lines from here (0, 1 or 2) are an attribution such as "Ann wrote:"."""
    if len(texts[at]) > 300 or _QUOTE_MARK.match(texts[at]):
        return 0
    if _WROTE.search(texts[at]):
        has_two_sentences = regex.search(r"\w\w\w[.!?] \p{Lu}", texts[at])
        return 1 if _DATED.match(texts[at]) or not has_two_sentences else 0
    both = " ".join(texts[at : at + 2])
    is_wrapped = _DATED.match(texts[at]) and not _STOP.search(texts[at]) and len(both) < 300
    return 2 if is_wrapped and _WROTE.search(both) else 0


def _begins_earlier_mail(texts: list[str], at: int) -> bool:
    if _FORWARDED.match(texts[at]):
        return True
    first = at + bool(_RULE.fullmatch(texts[at]))
    own = texts[first : first + 2]
    has_headers = len(own) == 2 and _FROM.match(own[0]) and _HEADER.match(own[1])
    # Headers with only other headers above them are the message's own.
    return bool(has_headers) and (at > 8 or any(":" not in it[:20] for it in texts[:at]))


def _signature(texts: list[str], start: int, stop: int) -> range | None:
    """Find a signature near the end of the lines from ``start`` to ``stop``, below the first."""
    for at in range(max(start + 1, stop - 3 * _MOST_SIGNATURE_LINES), stop):
        sign_off = _SIGN_OFF.match(texts[at])
        if not (sign_off or _DELIMITER.match(texts[at]) or _SENT_FROM.match(texts[at])):
            continue
        end = at + 1
        while end < stop and end - at < _MOST_SIGNATURE_LINES and _is_signature_line(texts[end]):
            end += 1
        below = texts[at + 1 : end]
        if below and _SIGN_OFF.match(below[0]) and sign_off and sign_off["mark"] in (".", "!"):
            continue  # "Thanks!" is the last sentence, and "Best, Tom" the signature
        if below or (sign_off and sign_off["name"]) or _SENT_FROM.match(texts[at]):
            return range(at, end)
        if sign_off and end == stop and sign_off["mark"] not in (".", "!"):
            return range(at, end)
    return None


def _is_signature_line(line: str) -> bool:
    """Say whether a line looks like a name, a job title or an address, and not like a sentence."""
    words = [word for word in line.split() if any(map(str.isalpha, word))]
    if not line or len(line) > _LONGEST_SIGNATURE_LINE or _POSTSCRIPT.match(line):
        return False
    if _SENT_FROM.match(line) or not words:
        return True
    lower_case = sum(word[0].islower() and not _CONTACT.search(word) for word in words)
    if line.endswith(("?", "!")) or (lower_case and words[0].lower() in SENTENCE_OPENERS["en"]):
        return False
    return 2 * lower_case < len(words) or (lower_case <= 3 and not _STOP.search(line))
