"""A PDF gives the words and sentences that were set in it, however its pages were laid out."""

import io
import random
import re
import textwrap

import pytest
from support import ROOT, keywords

import chunkwise as cw
from chunkwise.files.documents.pdf_lines import _reordered
from chunkwise.files.documents.reading import extract_text, read_document
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span

SAMPLES = ROOT / "tests" / "files" / "samples"
# What draws a page of 600 by 800 points in each direction, and the size of its sheet.
TURNS = {
    0: ("1 0 0 1 0 0", "600 800"),
    90: ("0 1 -1 0 800 0", "800 600"),
    180: ("-1 0 0 -1 600 800", "600 800"),
    270: ("0 -1 1 0 0 600", "800 600"),
}


def at(x, y, *lines, size=10, step=12, font="Courier"):
    """Set lines beneath each other. Courier's letters are 0.6 of its size wide."""
    shown = (it if it.startswith("[") else f"[({it})]" for it in lines)
    return f"BT /{font} {size} Tf {step} TL {x} {y} Td {' TJ T* '.join(shown)} TJ ET "


def pdf(*pages, turn=0, about="", fields=(), form=""):
    matrix, sheet = TURNS[turn]
    fonts = "".join(
        f"/{name}<</Type/Font/Subtype/Type1/BaseFont/{name}/Encoding/WinAnsiEncoding>>"
        for name in ("Courier", "Helvetica")
    )
    kids = "".join(f"{3 + 2 * number} 0 R " for number in range(len(pages)))
    bodies = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for page in pages:
        content = f"{matrix} cm {page}"
        bodies += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {sheet}]{about}"
            f"/Resources<</Font<<{fonts}>>>>/Contents {len(bodies) + 2} 0 R>>",
            f"<</Length {len(content)}>>stream\n{content}\nendstream",
        ]
    if fields:  # all on the first page
        listed = "".join(f"{len(bodies) + number} 0 R " for number in range(1, len(fields) + 1))
        bodies[0] = f"{bodies[0][:-2]}/AcroForm<</Fields[{listed}]{form}>>/NeedsRendering true>>"
        bodies[2] = f"{bodies[2][:-2]}/Annots[{listed}]>>"
        bodies += [f"<</Subtype/Widget/T(f{n}){it}>>" for n, it in enumerate(fields)]
    objects = "".join(f"{number} 0 obj\n{it}\nendobj\n" for number, it in enumerate(bodies, 1))
    return f"%PDF-1.4\n{objects}trailer<</Root 1 0 R>>\n%%EOF".encode("cp1252")


def taken(*pages, **how):
    return extract_text(io.BytesIO(pdf(*pages, **how)), "it", None)[0]


def chunks(text, kind=None):
    whole = Span(0, len(text))
    outline = Outline(text, [whole], "en")
    found = outline.split(whole, "sentence")
    return [span.of(text) for span in found if outline.block_of(span).kind == kind]


@pytest.mark.parametrize("seed", range(24))
def test_sentences_survive_columns_pages_turns_and_furniture(seed):
    draw = random.Random(seed)
    words = re.findall(r"\w+", "the tenant Morgan paid 250 pounds before leaving London, unhappily")

    def sentence():
        return f"Then {' '.join(draw.choices(words, k=draw.randint(5, 25)))} again."

    paragraphs = [[sentence() for _ in range(draw.randint(2, 5))] for _ in range(12)]
    columns, step = draw.choice([1, 2, 3]), draw.choice([12, 15, 22])
    wrapped = (textwrap.wrap(" ".join(it), 84 // columns - 3) for it in paragraphs)
    lines = [line for each in wrapped for line in [*each, ""]]
    stacks = [lines[start : start + 14] for start in range(0, len(lines), 14)]
    pages, furniture = [], []
    for number, start in enumerate(range(0, len(stacks), columns), 7):
        own = enumerate(stacks[start : start + columns])
        body = "".join(at(50 + 504 // columns * n, 700, *it, step=step) for n, it in own)
        parts = [body, at(50, 760, "Tenancy file"), at(290, 40, str(number))]
        pages.append("".join(draw.sample(parts, 3)))
        furniture += ["Tenancy file", str(number)]
    found = taken(*pages, turn=draw.choice([*TURNS]), about=f"/Rotate {draw.choice([*TURNS])}")
    assert chunks(found.text) == [it for paragraph in paragraphs for it in paragraph]
    assert chunks(found.text, "furniture") == furniture
    assert not found.warnings


OPENING = "We have read your letter with care.", "Having checked the whole file we can"


def test_furniture_follows_the_paragraph_that_it_interrupts_and_can_be_held():
    pages = at(50, 90, *OPENING) + at(290, 40, "1"), at(50, 750, "not pay.") + at(290, 40, "2")
    text = taken(*pages).text
    assert text == f"{' '.join(OPENING)} not pay.\n\n\f1\f\n\n\f2\f"
    assert [it.kind for it in cw.explain(keywords, text).chunks][2:] == ["furniture"] * 2
    held = cw.explain(keywords, text, hold=["furniture"])
    assert [it.text for it in held.chunks] == [OPENING[0], f"{OPENING[1]} not pay."]
    assert "2 header/footers" in " ".join(held.notes)


@pytest.mark.parametrize("footer", ["Page {} of 2", "- {} -", "Claim 77/{}", "Lease, p. {}"])
def test_a_sentence_runs_past_any_footer_even_to_a_capital(footer):
    first = at(50, 90, *OPENING) + at(290, 40, footer.format(1))
    text = taken(first, at(50, 750, "NOT pay.") + at(290, 40, footer.format(2))).text
    assert chunks(text) == [OPENING[0], f"{OPENING[1]} NOT pay."]
    assert chunks(text, "furniture") == [footer.format(1), footer.format(2)]


def test_furniture_needs_evidence():
    pages = [
        at(50, 760, title) + at(50, 400, "It is due now.") + at(50, 60, total)
        for title, total in [("Invoice 17", "250"), ("Invoice 52", "980")]
    ]
    assert "\f" not in taken(*pages).text
    heads = at(50, 760, "Item", "Tea") + at(200, 760, "Price", "3")
    more = at(50, 760, "Item", "Jam") + at(200, 760, "Price", "5")
    assert "\f" not in taken(heads, more).text
    assert not chunks("One page.\n\n\fAnother page.\n\n\f", "furniture")  # as pdftotext writes


@pytest.mark.parametrize(
    "repeated",
    [
        at(50, 760, "Your claim is refused.") + at(50, 700, "It came too late."),
        at(50, 760, "Credit decision", "Decision: Refused", "Appeal: No", *"ABCDEFG", step=28),
        at(50, 72, r"The rest is set out in the schedule \(see", r"page 39\)."),
        at(50, 90, "Children") + at(200, 90, "1"),
    ],
)
def test_a_body_that_repeats_or_ends_in_a_number_is_no_furniture(repeated):
    pages = [repeated + at(50, 400, f"This is about {name} alone.") for name in ("Ada", "Tom")]
    assert "\f" not in taken(*pages[: 1 if re.search("39|Children", repeated) else 2]).text


def test_footnotes_tables_and_captions_wait_for_the_end_of_the_paragraph():
    note = at(50, 64, "2", size=5) + at(53, 61, "The file is lost.", size=8)
    mark = at(260, 103, "2", size=6)
    table = "".join(at(x, y, "0") for y in (760, 748) for x in (50, 70))
    second = table + at(50, 725, "Table 1: Sums paid.") + at(50, 690, "Only apologise.")
    assert taken(at(50, 100, OPENING[0]) + mark + at(50, 88, OPENING[1]) + note, second).text == (
        f"{OPENING[0]}² {OPENING[1]} Only apologise.\n\n² The file is lost.\n\n"
        "0 | 0\n0 | 0\n\nTable 1: Sums paid."
    )


@pytest.mark.parametrize("turn", TURNS)
def test_cells_stay_apart_and_a_wrapped_cell_stays_in_its_row(turn):
    first = at(50, 500, "Deep", "freezer") + at(120, 500, "0") + at(140, 500, "0")
    second = at(50, 470, "Signs") + at(120, 470, "7") + at(140, 470, "Not yet", "known")
    found = taken(first + second, turn=turn)
    assert chunks(found.text, "row") == ["Deep freezer | 0 | 0", "Signs | 7 | Not yet known"]


def test_a_cell_in_smaller_type_is_no_superscript():
    row = at(50, 500, "Flooring", size=12) + at(150, 503, "12,400", size=9)
    assert taken(row).text == "Flooring | 12,400"


def test_columns_that_were_set_across_the_page_are_read_down_it():
    text = "the parcel came late. Then the box was wet so we sent it back to the shop " * 3
    lines = textwrap.wrap(f"Sadly {text}at once, and paid for the stamps ourselves.", 30)
    half = len(lines) // 2
    rows = (at(50 + 250 * (n // half), 600 - 12 * (n % half), it) for n, it in enumerate(lines))
    across = [it for _, it in sorted(enumerate(rows), key=lambda it: it[0] % half)]
    assert len(lines) == 2 * half
    assert taken("".join(across)).text == " ".join(lines)


def test_the_wide_space_after_a_justified_sentence_parts_no_cells():
    line = at(50, 500, '[(He said "no more.") -1600 (Then)]', "he left.")
    assert taken(line).text == 'He said "no more." Then he left.'


def test_a_table_of_phrases_is_not_taken_for_columns():
    rows = [(f"rent is {n} weeks late", f"we charge {n} pounds more") for n in range(2, 7)]
    page = (at(50, 500 - 12 * n, a) + at(250, 500 - 12 * n, b) for n, (a, b) in enumerate(rows))
    assert taken("".join(page)).text == "\n".join(map(" | ".join, rows))


def test_short_lines_and_items_keep_their_line_ends():
    address = at(50, 700, "Ann Lee", "12 High Street", "Leeds")
    items = at(50, 600, "1. Send the form to our office in", "   Leeds by post", "2. Wait a week")
    assert taken(address + items).text == (
        "Ann Lee\n12 High Street\nLeeds\n\n"
        "1. Send the form to our office in Leeds by post\n2. Wait a week"
    )


@pytest.mark.parametrize(
    ("lines", "text", "guessed"),
    [
        (["A thermostat is a ther-", "mostat."], "A thermostat is a thermostat.", None),
        (["A set-off is a set-", "off."], "A set-off is a set-off.", None),
        (["It is Anglo-", "Saxon."], "It is Anglo-Saxon.", None),
        (["It was a write-", "off."], "It was a write-off.", "write-off"),
        (["Await the termina-", "tion."], "Await the termination.", "termination"),
        (["Both pre-", "and post-war."], "Both pre- and post-war.", "pre- and"),
        (["Rent is rent, a re-", "nt un-", "paid."], "Rent is rent, a rent unpaid.", "unpaid"),
    ],
)
def test_a_split_word_is_spelt_by_evidence_or_named_as_a_guess(lines, text, guessed):
    found = taken(at(50, 500, *lines))
    assert found.text == text
    assert [it.split(": ")[-1] for it in found.warnings] == ([f"'{guessed}'."] if guessed else [])


def test_text_off_the_page_is_left_out_with_a_note():
    page = at(50, 500, "Accepted.") + at(700, 500, "Old draft.") + at(50, 20, "Cropped.")
    found = taken(page, about="/CropBox[0 100 600 800]")
    assert found.text == "Accepted."
    assert found.left_out == ("17 characters beyond the edge of the page",)


def test_sideways_text_stays_out_of_the_sentence_beside_it():
    stamp = f"q 0 1 -1 0 30 300 cm {at(0, 0, 'Received 4 May', 'Desk 12')} Q "
    slanted = f"q .7 .7 -.7 .7 200 300 cm {at(0, 0, 'DRAFT COPY', size=40)} Q "
    page = at(50, 500, OPENING[1]) + stamp + slanted + at(50, 488, "not pay.")
    assert taken(page).text == f"{OPENING[1]} not pay.\n\nReceived 4 May\nDesk 12\n\nDRAFT COPY"


def test_an_accent_joins_the_letter_under_it_and_no_other():
    line = "[(The caf) -111 (´) 444 (e is ) -111 (`) 444 (a la mode, isn´t `it`?)]"
    capital = at(52, 402.5, "´", font="Helvetica") + at(50, 400, "Emile left.", font="Helvetica")
    found = taken(at(50, 500, line, font="Helvetica") + capital)
    assert found.text == "The café is à la mode, isn´t `it`?\n\nÉmile left."


@pytest.mark.parametrize(
    ("cap", "rest", "start"),
    [("N", "ever buy", "Never buy"), ("A", "fter buy", "After buy"), ("A", "box of", "A box of")],
)
@pytest.mark.parametrize("is_set_first", [True, False])
def test_a_drop_cap_begins_its_paragraph(cap, rest, start, is_set_first):
    ending = "from this shop, where the", "box was wet."
    parts = [at(50, 488, cap, size=30), at(70, 500, f"{rest} {ending[0]}", ending[1])]
    found = taken("".join(parts if is_set_first else parts[::-1]))
    assert found.text == f"{start} {' '.join(ending)}"


def test_every_sentence_that_tex_set_in_two_columns_is_one_chunk():
    text = read_document(SAMPLES / "claim.pdf", None)[0].text
    source = (ROOT / "benchmarks" / "texts" / "seen-claim.md").read_text("utf-8")
    source = re.sub(r"\[\^(\d)\]:?", lambda mark: "⁰¹²³⁴"[int(mark[1])], source)
    written = {line for line in source.splitlines() if line and line[0] not in "#|-123"}
    found = set(chunks(re.sub("[“”]", '"', text).replace("’", "'")))
    assert len(written) == 48
    assert written - found == {"Three exclusions deserve attention:"}  # which is a heading
    assert chunks(text, "row")[-2:] == ["Stock | 870 | 0 | 870", "Signs | 0 | 0 | 0"]
    assert chunks(text, "furniture") == ["1", "2"]


@pytest.mark.parametrize("seed", range(12))
def test_no_layout_loses_or_repeats_a_word(seed):
    draw = random.Random(seed)
    starts, ends = ["w", "w", "W"], ["", "", "", ".", ","]
    numbers = iter(range(1000, 9999))

    def line():
        count = draw.choice([1, 2, 5])
        return " ".join(
            f"{draw.choice(starts)}{next(numbers)}x{draw.choice(ends)}" for _ in range(count)
        )

    def stack(place):
        x, y = 20 + 290 * (place % 2), 780 - 60 * (place // 2) - draw.choice([0, 0, 5])
        return at(x, y, *(line() for _ in range(draw.randint(1, 4))), size=draw.choice([7, 10, 10]))

    text = taken(*("".join(map(stack, draw.sample(range(26), 20))) for _ in range(3))).text
    assert sorted(map(int, re.findall(r"\b[wW](\d+)x\b", text))) == [*range(1000, next(numbers))]


def box(x, y, state, name):
    looks = f"/AP<</N<</{name} 4 0 R/Off 4 0 R>>>>"
    return f"/FT/Btn/V/{state}/AS/{state}{looks}/Rect[{x} {y - 2} {x + 10} {y + 8}]"


@pytest.mark.parametrize("name", ["Yes", "on"])
def test_a_forms_answers_stand_beside_their_labels(name):
    page = at(50, 700, "Name:", "Hurt?", step=30) + at(135, 670, "Yes") + at(215, 670, "No")
    page += at(50, 640, "Cause:", "What happened?", step=30) + at(50, 500, "Signed below.")
    fields = [
        "/FT/Tx/V(It burst at night.\\rNobody saw it.)/Rect[50 540 400 600]",
        "/FT/Tx/V(Zo\\353 Quill)/Rect[90 696 300 712]",
        box(120, 670, "Off", name),
        box(200, 670, "Yes", name),
        "/FT/Ch/Ff 131072/Opt[[(1)(Fire)][(2)(Flood)]]/V(2)/Rect[90 636 300 652]",
        "/FT/Tx/Ff 8192/V(password)/Rect[400 696 500 712]",
        "/FT/Tx/F 2/V(hidden)/Rect[400 636 500 652]",
    ]
    found = taken(page, fields=fields)
    assert " ".join(found.text.split()) == (
        "Name: Zoë Quill Hurt? | ☐ Yes | ☒ No Cause: Flood What happened? It burst at night. "
        "Nobody saw it. Signed below."
    )
    assert found.left_out == ("2 form fields",)
    with pytest.raises(cw.InputError, match="XFA form"):
        taken(at(50, 500, "Please wait..."), fields=fields, form="/XFA 4 0 R")


def test_answers_that_were_set_after_all_the_labels_join_them():
    labels = at(50, 500, "Name:", "Smoker: ____", "Income:", step=20)
    text = taken(labels + at(150, 501, "Ada Quill", "No", "31,000", step=20)).text
    assert chunks(text, "field") == ["Name: Ada Quill", "Smoker: ____ No", "Income: 31,000"]
    left = at(50, 500, "We found two faults in the", "roof, which are these:", "damp and rot.")
    right = at(300, 500, "Both can be mended before", "the winter if you agree", "this week.")
    assert "these: damp" in " ".join(taken(left + right).text.split())


def test_a_forms_short_lines_are_not_taken_for_wrapped_ones():
    lines = ["Applicant: Ada Quill", "Decision: Refused it", "Reason: Missed payments"]
    assert chunks(taken(at(50, 500, *lines)).text, "field") == lines


def test_a_nested_item_begins_a_line_of_its_own():
    items = at(50, 500, "b. remove any label") + at(70, 488, "i. or any number", "ii. or a seal")
    text = taken(at(50, 600, "The Buyer of the Goods shall not at any time:") + items).text
    assert text.endswith("b. remove any label\ni. or any number\nii. or a seal")


def test_letters_of_another_font_that_were_set_last_fill_their_gaps():
    line = "[(Told? ) -600 ( Yes ) -600 ( No, caf) -600 ( owner) 13200 (x) -3000 (o) -4800 (é)]"
    assert taken(at(50, 500, line)).text == "Told? x Yes o No, café owner"


def test_wide_tracking_parts_no_words():
    letters = enumerate("FINALNOTICE")
    line = "".join(at(50 + 8.4 * n + 5 * (n > 4), 500, it) for n, it in letters)
    assert taken(line).text == "FINAL NOTICE"
    assert taken(at(50, 500, "A B A C B A")).text == "A B A C B A"


def test_line_numbers_stay_out_of_the_sentences():
    sentence = f"It was {'so late and ' * 18}wrong."
    lines = [f"{n}  {it}" for n, it in enumerate(textwrap.wrap(sentence, 50), 1)]
    assert taken(at(50, 500, *lines)).text == f"{sentence}\n\n1 2 3 4 5"
    goods = [f"{n}  apples from the farm" for n in range(1, 6)]
    assert taken(at(50, 500, *goods)).text.startswith("1 apples")


@pytest.mark.parametrize(
    ("drawn", "warning"),
    [
        ("1 g", "White text on page 1"),
        ("1 g 0 0 600 800 re f", "White text on page 1"),
        ("40 490 200 30 re f 1 g", None),
        ("50 503 30 .5 re f", "Words that seem struck through on page 1"),
        ("50 498 30 .5 re f", None),  # underlined
    ],
)
def test_text_that_is_white_or_struck_through_has_a_warning(drawn, warning):
    found = taken(f"{drawn} {at(50, 500, 'Never pay it.')}")
    assert found.text == "Never pay it."
    assert [it[: len(warning or "")] for it in found.warnings] == ([warning] if warning else [])


@pytest.mark.parametrize("drawn", ["בא (דג) וה", "בא )דג( וה"])
def test_brackets_in_right_to_left_text_face_their_words(drawn):
    assert _reordered(drawn) == "הו (גד) אב"
