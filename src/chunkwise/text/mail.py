"""Finds the earlier messages and the signatures in an email, which are not its writer's message.

``hold`` keeps these out of an explanation, so each needs signs that ordinary writing lacks. In
doubt, a line is prose.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import regex

from chunkwise.text.languages import (
    CONNECTIVES,
    FROM_LABELS,
    SENT_LABELS,
    SENTENCE_OPENERS,
    SUBJECT_LABELS,
)
from chunkwise.text.lines import Line
from chunkwise.text.markup import html_to_text

_QUOTE_MARKS = regex.compile(r"(?:>\s*+)*+")
# A reading such as ">120", a face, a mailbox file's ">From", and Python's prompt.
_NOT_A_QUOTE = regex.compile(r">\s?[=\d.$£€]|>[:;_<]|>[Ff]rom |>>> (?:import |[\w.]+(?:\(| = ))")
_ADDRESS = regex.compile(
    r"[<(\[]{0,2} ?(?:mailto:)?([\w.+'-]{1,64}+@[\w.-]++)(?: ?<[^<>]*>)? ?([>)\]]{0,2})"
)
_TIME = regex.compile(r"(?<![\d.])\d\d?[:.h]\d\d(?![\d.])")
_YEAR = regex.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|\d[./-]\d\d?[./-]\d\d")
_WROTE = regex.compile(
    r"\b(?:wrote|writes|schrieb|a écrit|escribió|ha scritto|schreef|heeft|het volgende geschreven"
    r"|escreveu|skrev|kirjoitti|napisał|napsal|pisze|написал|пишет)(?:\(\w\))?(?!\w)"
    r"|写道|寫道|書きました|^Quoting |^Zitat von "
)
# All of an attribution up to the end of its time, or else of its date.
_DATE = regex.compile(
    r"^On \w+day,(?=\D*$)|^ ?(?:[^\d ]++ ){0,3}[^\d ]?(?=\d)"
    r"(?:.{0,50}\d[:.h]\d\d(?i: ?[ap]\.?m\b\.?| uhr)?"
    r"(?: (?:[A-Z]{1,3}T|UTC)\b)?(?: ?[+-]\d[\d:]*)?|.{0,30}\d(?: \p{L}+,|\))?)(?!\w)"
)
_PERSONAL = regex.compile(r"\b(?:[Ii]|my|me|we|our|you|your|he|she|they|ich|wir|je|nous)(?= |$)")
_HEADER = regex.compile(r"\*{0,2}(\p{L}[\p{L} -]{0,19}?)\s?[:：][* |]*(.*)")
_RULE = regex.compile(r"[-_=]{5,}$|[-_]{2,}+[^-_].{0,80}[-_]{2}$")  # bare, or around a title
_FORWARDED = regex.compile(
    r"(?i)[-_]{2,}+\s*+(?:(?:original|forwarded) (?:message|e?-?mail|by)|(?:ursprüngliche"
    r"|weitergeleitete) nachricht|message (?:d.origine|transféré)|mensaje (?:original|reenviado))"
    r".{0,80}[-_]{2}$|begin forwarded message:$"
)
_QUOTATION_MARKS = tuple("\"“„«'‘")
_MOST_HEADERS, _LONGEST_ATTRIBUTION = 8, 250  # lines; characters

_SIGN_OFF = regex.compile(
    r"(?i:(?:(?:many |with )?thanks(?: again| a lot| so much| in advance)?|thx|thank you"
    r"(?: very much| again| in advance)?|(?P<formal>(?:thanks (?:and|&) )?(?:with )?(?:(?:very )?"
    r"best |kind(?:est)? |warm(?:est)? |many )?(?:regards|wishes))|(?:all the )?best|cheers|br|rgds"
    r"|(?:yours )?(?:sincerely|faithfully|truly|respectfully|cordially)(?: yours)?|yours|take care"
    r"|(?:mit )?(?:freundliche|beste|viele|liebe|herzliche)n? grü(?:ß|ss)en?|gru(?:ß|ss)|mfg|lg|vg"
    r"|danke|(?:bien )?(?:cordialement|à vous)|merci|(?:un )?saludos?(?: cordiales)?|atentamente"
    r"|gracias|(?:cordiali|distinti) saluti|met vriendelijke groet(?:en)?|atenciosamente|warmly"
    r"|(?:med )?(?:venlig|vennlig) hilsen|med vänlig(?:a hälsningar| hälsning)|mvh))"
    # Without a mark before the name, it may be "Best Picture".
    r"(?:(?P<mark>[,.!]{0,3})|(?:[,.!] ?[-–—]?| [-–—]|(?(formal)|(?!)))"
    r" (?P<name>\p{Lu}[\w.'’-]{0,20}(?: \p{Lu}[\w.'’-]*){0,2}))$"
)
_SENT_FROM = regex.compile(
    r"(?i:(?:sent (?:from|via|with)|get(?= outlook for)|von meinem|envoyé de(?:puis)?|enviado d\w+"
    r"|inviato da|ver(?:stuurd|zonden) vanaf|sendt fra|skickat från) (?:m(?:y|[io]n|i|ijn|eu) )?)"
    r"(?:[\p{Lu}\d]\S* ){0,3}(?i:\w{0,6}phone|ipad|android|galaxy|blackberry|mobile|tablet|outlook"
    r"|g?mail|huawei|samsung)(?: (?:for|on|i\p{Lu}\w+|\w*phone|device|gesendet|[\p{Lu}\d]\S*)){0,5}"
    r"\.?$"
)
_CONTACT = regex.compile(r"@|www\.|https?://|\d[\d ().-]{6,}\d")
# What people add below their name, and that belongs to the message: a sum, an order, a reason.
_PARTICULARS = regex.compile(
    r"\p{Sc} ?\d|\d ?\p{Sc}|^(?i:order|invoice|claim|policy|account|booking|ref\w*)\b.{0,12}\d{3}"
    r"|^(?i:reason|problem|issue|note|status|amount|comments?|priority)\b[\w ]{0,12}:"
)
_POSTSCRIPT = regex.compile(r"(?i:p\.? ?p?\.?s\b)")
_MOST_SIGNATURE_LINES, _LONGEST_SIGNATURE_LINE = 15, 120


@dataclass
class MailPart:
    """The lines of an earlier message or a signature."""

    kind: str
    start: int
    stop: int
    sender: str | None = None


class _Opening(NamedTuple):
    """The lines that a mail program puts above an earlier message."""

    length: int
    sender: str | None
    is_sure: bool  # it shows that a message follows even if no ">" does


def quotes_and_signatures(lines: Sequence[Line], is_chat: bool) -> Iterator[MailPart]:
    """Yield each earlier message and each signature, in order."""
    texts = [_plain(line) for line in lines]
    start, has_begun = 0, False
    for quote in [*_earlier_messages(lines, texts), MailPart("quoted", len(lines), len(lines))]:
        # The writer's first line is their message, even if it is only "Thanks, Al".
        first = start if has_begun or texts[start : start + 1] == ["--"] else start + 1
        if not is_chat and (signature := _signature(texts, max(first, 1), quote.start)):
            yield signature
        if quote.start < quote.stop:
            yield quote
        start, has_begun = quote.stop, has_begun or start < quote.start


def _plain(line: Line) -> str:
    """Return a line without tags or unusual spaces. A blockquote stands for one quoted line."""
    if line.kind in ("code", "quoted", "furniture"):
        return "> …" if line.kind == "quoted" else ""
    return " ".join(html_to_text(line.text).split())


def _earlier_messages(lines: Sequence[Line], texts: list[str]) -> list[MailPart]:
    """Find quoted lines, and divide them at each opening and each change in the depth of ">"."""
    marks = [_QUOTE_MARKS.match(text)[0] for text in texts]
    depths = [mark.count(">") for mark in marks]
    bare = [text[len(mark) :] for text, mark in zip(texts, marks, strict=True)]
    found: list[MailPart] = []
    senders: dict[int, str | None] = {}  # of the latest message at each depth
    at, depth, is_unmarked = 0, 0, False  # nothing shows where an unmarked message ends
    while at < len(lines):
        is_quoted = is_unmarked or (depths[at] > 0 and _is_marked(lines, texts, at))
        if opening := _opening(bare, at, is_quoted):
            body = at + opening.length
            while body < len(lines) and depths[body] and not bare[body]:
                body += 1
            deepest = max(depths[at : body + 1])
            # After words in quotation marks, the writer's own go on.
            is_cited = body < len(lines) and bare[body].startswith(_QUOTATION_MARKS)
            # So they do after an attribution that begins the text, or that they led up to.
            if bare[body - 1].endswith((":", "：")) and not _FORWARDED.match(bare[at]):
                is_cited |= not at or _is_pasted(texts, at)
            if deepest > depths[at] or (opening.is_sure and (is_quoted or not is_cited)):
                found.append(MailPart("quoted", at, body, opening.sender))
                senders[deepest] = opening.sender
                senders.pop(deepest + 1, None)
                at, depth, is_unmarked = body, deepest, is_unmarked or not deepest
                continue
        goes_on = bool(found) and found[-1].stop == at and (is_unmarked or depths[at] > 0)
        # A line that was wrapped again after it was quoted has lost some of its marks.
        is_wrapped = depths[at] < depth and bare[at][:1].islower() and bool(bare[at - 1])
        if goes_on and (depths[at] == depth or not bare[at] or is_wrapped):
            found[-1].stop += 1
        elif goes_on or is_quoted:
            depth = depths[at]
            found.append(MailPart("quoted", at, at + 1, senders.get(depth)))
        elif texts[at].endswith(":"):  # it may introduce someone else's words
            senders.clear()
        at += 1
    return found


def _is_marked(lines: Sequence[Line], texts: list[str], at: int) -> bool:
    """Say whether the ">" that a line begins with marks a quote, and is not part of the prose."""
    marked = list(takewhile(lambda text: text.startswith(">"), texts[at : at + 3]))
    is_alone = len(marked) == 1 or lines[at + 1].gap == "paragraph"
    is_wrapped = at > 0 and lines[at].gap == "line end" and lines[at - 1].is_full
    if is_alone and (marked[0].startswith(">>") or (is_wrapped and texts[at - 1][-1:].isalnum())):
        return False  # as in ">> Read more", and "go to Settings > Account"
    return not all(map(_NOT_A_QUOTE.match, marked))


def _opening(texts: list[str], at: int, is_quoted: bool) -> _Opening | None:
    """Read the headers, or the attribution of one or two lines, that begin at a line."""
    is_forwarded = bool(_FORWARDED.match(texts[at]))
    has_rule = is_forwarded or bool(_RULE.match(texts[at]))
    if has_rule or _header(texts[at])[0] in FROM_LABELS:
        first = at + has_rule + (has_rule and texts[at + 1 : at + 2] == [""])
        rows = list(map(_header, texts[first : first + _MOST_HEADERS]))
        together = list(takewhile(lambda row: row[0], rows))  # until one of them is wrapped
        sender = next((value for label, value in together if label in FROM_LABELS), None)
        is_mail = sender is not None and _are_a_mails(rows, sender)
        is_old = is_quoted or not (_is_top(texts, at, dict(together)) or _is_pasted(texts, at))
        if is_forwarded or (is_mail and is_old):
            return _Opening(first - at + len(together), sender and _sender(sender), True)
    if found := _attribution(texts[at], 1, is_quoted):
        return found
    following = "".join(texts[at + 1 : at + 2])
    may_be_wrapped = following.endswith((":", "：")) and not _YEAR.search(following)
    if may_be_wrapped and (_TIME.search(texts[at]) or "<" in texts[at]):
        return _attribution(f"{texts[at]} {following}", 2, is_quoted)
    return None


def _header(text: str) -> tuple[str, str]:
    found = _HEADER.match(text)
    return (found[1].lower(), found[2]) if found else ("", text)


def _are_a_mails(rows: list[tuple[str, str]], sender: str) -> bool:
    """Tell a mail's headers from a memo's or a journey's, which have "From" and "Date" too."""
    headers = {label for label, _ in rows}
    has_subject = not SUBJECT_LABELS.isdisjoint(headers)
    values = " ".join(value for label, value in rows if label)
    if not SENT_LABELS.isdisjoint(headers):
        return has_subject or "@" in sender
    return has_subject and "@" in sender and (bool(_TIME.search(values)) or values.count("@") > 1)


def _is_top(texts: list[str], at: int, headers: Container[str]) -> bool:
    """Say whether some headers are the mail's own: only titles and other headers are above them."""

    def may_stand_above(text: str) -> bool:
        label, value = _header(text)
        if label and value:
            return label not in headers
        is_title = (text.istitle() or text.isupper()) and " " in text and text[-1].isalnum()
        return is_title or not text or text.startswith("#") or " | " in text  # as when printed

    return at <= _MOST_HEADERS and all(map(may_stand_above, texts[:at]))


def _is_pasted(texts: list[str], at: int) -> bool:
    """Say whether a letter leads up to a line with a colon. Its writer's words may go on below."""
    return at > 0 and texts[at - 1].endswith(":") and not _RULE.match(texts[at])


def _sender(value: str) -> str | None:
    address = _ADDRESS.search(value, 0, _LONGEST_ATTRIBUTION)
    name = value[: address.start() if address else _LONGEST_ATTRIBUTION].strip(" ,\"'*")
    return name or (address[1] if address else None)


def _attribution(line: str, length: int, is_quoted: bool) -> _Opening | None:
    """Read a line such as "On 4 May 2026 at 9:10, Ann <ann@example.org> wrote:".

    It holds a date, a name, an address and a verb, in any order, and unlike a sentence no more.
    """
    if len(line) > _LONGEST_ATTRIBUTION or not line.endswith((":", "：")):
        return None
    address, has_verb = _ADDRESS.search(line), bool(_WROTE.search(line))
    is_bracketed = bool(address and address[2])
    if not (has_verb or (is_bracketed and _DATE.match(line, 0, address.start()))):
        return None
    pieces = _WROTE.sub("\n", _ADDRESS.sub("\n", line[:-1])).split("\n")
    signs = has_verb + is_bracketed + sum(bool(it.search(line)) for it in (_TIME, _YEAR))
    name, *more = [it for piece in pieces if (it := _DATE.sub("", piece).strip(" ,\"'*"))] or [""]
    is_name = _is_name(name) or (is_bracketed and len(name.split()) <= 4)
    has_other_words = more and (has_verb or signs < 3)  # or they are a verb that is not listed
    if not is_name or has_other_words or _PERSONAL.search(line) or (not has_verb and signs < 2):
        return None
    is_sure = signs >= 3 and (is_quoted or bool(address))
    return _Opening(length, name or (address[1] if address else None), is_sure)


def _is_name(text: str) -> bool:
    words = text.split()
    in_lower_case = [word for word in words[:1] + words[-1:] if word[0].islower()]
    has_stop = regex.search(r"\p{Ll}{4}[.!?](?: |$)", text)
    return len(words) <= 6 and not has_stop and (len(words) == 1 or not in_lower_case)


def _signature(texts: list[str], start: int, stop: int) -> MailPart | None:
    """Find a signature near the end of the lines from ``start`` to ``stop``."""
    for at in range(max(start, stop - 3 * _MOST_SIGNATURE_LINES), stop):
        sign_off, is_sent_from = _SIGN_OFF.match(texts[at]), _SENT_FROM.match(texts[at])
        if not (sign_off or is_sent_from or texts[at] in ("--", "—")):
            continue
        following = texts[at + 1 : min(stop, at + _MOST_SIGNATURE_LINES)]
        below = list(takewhile(_is_signature_line, following))
        if below and _SIGN_OFF.match(below[0]) and sign_off and sign_off["mark"] in (".", "!"):
            continue  # "Thanks!" is the last sentence, and "Best, Tom" the signature
        end = at + 1 + len(below)
        is_last = end == stop or _POSTSCRIPT.match(texts[end]) or any(map(_CONTACT.search, below))
        is_signed = bool(below) and any(
            test(below[0])
            for test in (_is_name, _CONTACT.search, _SENT_FROM.match, _SIGN_OFF.match)
        )
        if not sign_off:  # dashes also part the sections of an article
            is_signature = is_sent_from or (is_signed and is_last)
        elif sign_off["name"]:
            # "Thanks, Obama." thanks someone, where "Best, Jeff" signs.
            is_signature = "thank" not in texts[at].lower() or (is_last and texts[at][-1] != ".")
        else:
            is_signature = is_signed or (at + 1 == stop and sign_off["mark"] not in (".", "!"))
        if is_signature:
            return MailPart("signature", at, end)
    return None


def _is_signature_line(line: str) -> bool:
    """Say whether a line looks like a name, a job title or an address, and not like a sentence."""
    words = [word for word in line.split() if any(map(str.isalpha, word))]
    if not line or len(line) > _LONGEST_SIGNATURE_LINE or _POSTSCRIPT.match(line):
        return False
    if _SENT_FROM.match(line) or _SIGN_OFF.match(line) or not words:
        return True
    if line.endswith(("?", "!", "。", "？", "！")) or (
        words[2:] and _PERSONAL.search(line.lower())
    ):
        return False
    if _PARTICULARS.search(line):
        return False
    lower_case = [word for word in words if word[0].islower() and not _CONTACT.search(word)]
    if (lower_case or line.isupper()) and words[0].lower() in SENTENCE_OPENERS["en"]:
        return False
    most = 0 if line.endswith(".") else max(3, len(words) // 2)
    return sum(word not in CONNECTIVES for word in lower_case) <= most
