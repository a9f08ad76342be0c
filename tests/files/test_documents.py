"""Documents give the text that a reader sees, and say what was taken and what was not."""

import io
import re
import zipfile
import zlib
from email.message import EmailMessage

import docx
import matplotlib.figure
import pypdfium2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from chunkwise.errors import InputError
from chunkwise.files.documents.extracted import numeral
from chunkwise.files.documents.reading import extract_text, read_document

SAMPLES = ROOT / "tests" / "files" / "samples"


def sample(name):
    return (SAMPLES / name).read_bytes()


def taken(data, suffix, encoding=None):
    data = data.encode() if isinstance(data, str) else bytes(data)
    return extract_text(io.BytesIO(data), "it", encoding, suffix)[0]


def mail(body=None, subject="Refund", **how):
    message = EmailMessage()
    message["From"], message["Subject"] = "zoe@example.com", subject
    if body is not None:
        message.set_content(body, **how)
    return message


def saved(document):
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def zipped(**files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as it:
        for name, data in files.items():
            it.writestr(name, data)
    return stream.getvalue()


def blank_pdf(pages):
    document = pypdfium2.PdfDocument.new()
    for _ in range(pages):
        document.new_page(100, 100)
    return saved(document)


def drawn_pdf(draw):
    draw(figure := matplotlib.figure.Figure())
    figure.savefig(stream := io.BytesIO(), format="pdf")
    return stream.getvalue()


@pytest.mark.parametrize(
    "how",
    [
        {"cte": "base64"},
        {"cte": "quoted-printable", "charset": "latin-1"},
        {"cte": "8bit", "charset": "cp1252"},
        {"cte": "base64", "charset": "gb18030"},
    ],
    ids=str,
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_e_mail_in_any_encoding(how, line_end):
    body = "Très déçu. " * 12 + "Zoë\n\n> Was it good?"
    message = mail(body, subject := "Où est ma commande ? " * 5 + "Merci", **how)
    found = taken(bytes(message).replace(b"\n", line_end), ".eml")
    assert found.text == f"Subject: {subject}\n\n{body}"


def test_one_version_of_the_body_is_taken_and_attachments_are_named():
    message = mail("It is dull.")
    message.add_alternative("<p>It is <b>dull</b>.</p>", subtype="html")
    message.add_attachment("Secret words.", filename="notes.txt")
    message.add_attachment(mail("Older words."))
    found = taken(message, ".eml")
    assert found.text == "Subject: Refund\n\nIt is dull."
    assert found.notes == (
        "The model was given the e-mail's subject and plain-text body. Left out: 2 attachments "
        "('notes.txt' and 'another e-mail'); the body's HTML version; the other headers, such as "
        "sender and date.",
    )


def test_a_stub_gives_way_to_the_html_and_its_quotes_are_kept():
    message = mail("See HTML.")
    message.add_alternative(
        "<div>No, it came broken.</div><div><br></div><div>Best,</div><div>Tom</div>"
        "<div>Ann wrote:<blockquote><p>Is it good?</p><blockquote>It left.</blockquote>"
        "</blockquote></div>",
        subtype="html",
    )
    found = taken(message, ".eml")
    assert found.text == (
        "Subject: Refund\n\nNo, it came broken.\n\nBest,\nTom\nAnn wrote:\n\n"
        "> Is it good?\n>\n> > It left."
    )
    assert "HTML body. Left out: the body's much shorter plain-text version" in found.notes[0]


def test_html_as_mail_programs_write_it():
    indent = '<blockquote style="margin:0 0 0 40px;border:none;padding:0px">It broke.</blockquote>'
    bar = '<blockquote style="border:none;border-left:solid;margin:40px">Is it good?</blockquote>'
    face = "<p>Pay <s>8</s> 4 <span style='font-family:Wingdings'>L</span>"
    message = mail("")
    message.set_content(indent + bar + face, subtype="html")
    found = taken(message, ".eml")
    assert found.text == "Subject: Refund\n\nIt broke.\n\n> Is it good?\n\nPay 8 4 ☹"
    assert "struck through" in found.notes[1]


def test_a_body_in_passages_around_a_picture():
    message = mail("Before.")
    message.add_attachment(b"x", "image", "png", disposition="inline")
    message.add_attachment("After.", disposition="inline")
    found = taken(message, ".eml")
    assert (found.text, found.left_out[0]) == (
        "Subject: Refund\n\nBefore.\n\nAfter.",
        "1 embedded picture",
    )
    cut = taken(bytes(message).rstrip().rpartition(b"\n")[0], ".eml")
    assert "cut short" in cut.notes[1]


def test_flowed_lines_are_joined():
    message = mail("It is \nlong.\n>Is \n>it?\n From me\n-- \nTom", params={"format": "flowed"})
    assert taken(message, ".eml").text.endswith("\n\nIt is long.\n> Is it?\nFrom me\n-- \nTom")


@pytest.mark.parametrize(
    ("charset", "encoding", "words"),
    [
        ("us-ascii", "utf-8", "Très bien."),
        ("iso-8859-1", "utf-8", "Très bien."),
        ("iso-8859-1", "cp1252", "It’s €5."),
        ("no-such", "utf-8", "Très bien."),
        ("koi8-r", "koi8-r", "Очень хорошо."),
        ("iso-2022-jp", "iso-2022-jp", "返金してください。"),
    ],
)
def test_what_a_file_declares_is_believed_where_it_can_be(charset, encoding, words):
    message = f"Content-Type: text/plain; charset={charset}\n\n{words}"
    assert taken(message.encode(encoding), ".eml").text == words
    assert taken(f'<meta charset="{charset}"><p>{words}'.encode(encoding), ".html").text == words


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        (
            "<h2>Fees</h2>One\n  <b>t</b>wo &lt;3&nbsp;&amp;<br>more",
            "## Fees\n\nOne two <3 &\nmore",
        ),
        ("<ol start=7><li>A<ul><li>B</ul><li>C</ol>", "7. A\n   - B\n8. C"),
        ("<ol type=i><li value=4>A<li>B</ol>", "iv. A\nv. B"),
        ("<table><tr><th>A<th>B<tr><td>1<td>2</table>", "A | B\n1 | 2"),
        ("<table><tr><td><p>A<p>B<td>C</table>", "A\n\nB\n\nC"),
        ("<pre>a\nb\n\nc</pre>", "a\nb\n\nc"),
        ("<p>10<sup>9</sup> on the 1<sup>st</sup>", "10⁹ on the 1st"),
        ("<html><body>A<!-- no -->.</body></html><p>Disclaimer.", "A.\n\nDisclaimer."),
        ("<style>p{}</style><p>A<script>no()</script>B", "AB"),
    ],
)
def test_a_page_keeps_its_structure(markup, text):
    assert taken(markup, ".html").text == text


def test_what_a_page_does_not_show_is_named():
    found = taken(
        '<title>T</title><p style="display: none">Preview</p><a href="x">Go</a> <del>not</del> '
        'now<img alt="logo">',
        ".html",
    )
    assert found.text == "Go now"
    assert "the title; 1 hidden part; 1 deletion; 1 picture; the links'" in found.notes[0]


TAGS = ["p", "div", "li", "ol", "td", "tr", "table", "blockquote", "pre", "h1", "b", "br", "sup"]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(["", "/"]), st.sampled_from(TAGS)), max_size=25))
def test_no_word_is_lost_or_moved_however_tags_nest(tags):
    markup = "w " + "".join(f"<{end}{tag}> w{at} " for at, (end, tag) in enumerate(tags))
    words = [word for word in taken(markup, ".html").text.split() if word[0] == "w"]
    assert words == ["w", *(f"w{at}" for at in range(len(tags)))]


def test_a_word_file_has_the_numbers_that_its_writer_shows():
    found = taken(sample("lease.docx"), ".docx")
    assert found.text == (
        "# 7. Rent\n\n7.1 The Tenant shall pay the rent for the 40 m² shop monthly in advance, "
        "without any deduction or set-off, to the account that the Landlord names.\n\n"
        "(a) Late rent bears interest.\n(i) It runs daily.\n(ii) It is simple.\n"
        "(b) Cash is refused.\n\nSchedule\n\nYear one | £9,000\nYear two | £9,500\n\n"
        "# 8. Termination\n\n## 8.1 Notice\n\n(a) Either party may terminate.\n\n"
        "Signed in Łódź.\n\nKeep this copy.\n\nThe account may change."
    )
    assert found.notes == (
        "The model was given the Word file's text, with 1 tracked insertion, 1 table, 1 text frame "
        "and 1 footnote at the end. Left out: the page headers; 1 tracked deletion; 1 hidden "
        "passage; 1 comment.",
    )


def test_word_files_of_other_writers():
    text = taken(sample("agreement.docx"), ".docx").text
    assert "writing.\ni. By post, or\nii. by e-mail.\n2. Fees are reviewed yearly." in text
    assert "\n- See our site for more." in text
    assert "may terminate at will. Done." in text

    document = docx.Document()
    for style in ("List Number", "List Number", "List Bullet"):
        document.add_paragraph("Item.", style)
    document.add_paragraph().add_run("Gone?").font.strike = True
    found = taken(saved(document), ".txt")  # known by its content
    assert found.text == "1. Item.\n2. Item.\n- Item.\n\nGone?"
    assert "struck through" in found.notes[1]


def test_numerals():
    assert [numeral(n, "I") for n in (4, 9, 49, 1994)] == ["IV", "IX", "XLIX", "MCMXCIV"]
    assert [numeral(n, "a") for n in (1, 26, 28)] == ["a", "z", "bb"]


def test_a_pdf_in_columns_with_a_scanned_page():
    found = taken(sample("discharge.pdf"), ".pdf")
    assert found.text.startswith("Discharge note\n\nThe patient was admitted")
    assert "were 150 × 10⁹/L. She recovered well" in found.text
    assert "Amoxicillin | 500 mg\n\n1. Rest at home.\n2. Drink water." in found.text
    assert found.text.endswith("Пациентка здорова. 𝐀 is bold.\n\nשלום עולם, מה שלומך היום?")
    assert "(2 of 3 pages)" in found.notes[0]
    assert "Left out: page 2, with no text (blank or scanned); 1 picture." in found.notes[0]
    assert "right-to-left" in found.notes[1]


def test_pdfs_of_other_writers():
    assert "40 m² shop" in taken(sample("lease.pdf"), ".pdf").text
    assert taken(sample("restricted.pdf"), ".pdf").text == "Pay the rent."

    def hyphenated(figure):
        figure.text(0.1, 0.5, "A termination is a termi-\nnation, and a set-off a set-\noff.")

    assert taken(drawn_pdf(hyphenated), ".pdf").text == (
        "A termination is a termination, and a set-off a set-off."
    )


@pytest.mark.parametrize("name", ["lease.pdf", "discharge.pdf"])
def test_damage_to_a_page_never_loses_text_in_silence(name):
    data = sample(name)
    whole, outcomes = taken(data, ".pdf"), set()
    for stream in re.finditer(rb"\sstream\n", data):
        at = stream.end() + 60
        for harmed in (data[:at], data[:at] + bytes(20) + data[at + 20 :]):
            try:
                found = taken(harmed, ".pdf")
            except InputError as error:
                outcomes.add("damaged" in str(error) or "OCR" in str(error))
            else:
                outcomes.add(found.text == whole.text or "damaged" in found.notes[1])
    assert outcomes == {True}


def scan(figure):
    figure.add_axes((0, 0, 1, 1), xticks=[], yticks=[]).imshow([[0, 1], [1, 0]], aspect="auto")


def test_a_stamp_on_a_scan_does_not_pass_for_its_text():
    found = taken(drawn_pdf(lambda it: (scan(it), it.text(0.1, 0.1, "Received"))), ".pdf")
    assert "A picture fills most of page 1" in found.notes[1]


def test_markdown_and_plain_text_are_taken_as_written(tmp_path):
    for name in ("a.MD", "a.txt"):
        (tmp_path / name).write_bytes(b"# Hi\r\n\r\n*So* <b>good</b>.\r\n")
        found, _ = read_document(tmp_path / name, None)
        assert (found.text, bool(found.notes)) == ("# Hi\n\n*So* <b>good</b>.", name == "a.MD")


def nested_mail(depth):
    starts = (f"Content-Type: multipart/mixed; boundary=b{n}x\n\n--b{n}x\n" for n in range(depth))
    return "".join(starts) + "\nHi."


REFUSED = {
    "locked.pdf": (lambda: sample("locked.pdf"), "is encrypted"),
    "locked.docx": (lambda: sample("locked.docx"), "is encrypted"),
    "sealed.eml": (lambda: "Content-Type: application/pkcs7-mime\n\nMIAG", "is encrypted"),
    "pgp.eml": (lambda: mail("-----BEGIN PGP MESSAGE-----\nhQEM"), "is encrypted"),
    "scan.pdf": (lambda: drawn_pdf(scan), "probably scanned; run OCR"),
    "cut.pdf": (lambda: sample("lease.pdf")[:9000], "damaged or cut short"),
    "cut.docx": (lambda: sample("lease.docx")[:4000], "cannot be read as a Word file"),
    "cut.eml": (lambda: bytes(mail("abcdefgh", cte="base64"))[:-4], "damaged or cut short"),
    "empty.pdf": (lambda: "", "cannot be read as a PDF"),
    "empty.docx": (lambda: saved(docx.Document()), "shows no text"),
    "empty.html": (lambda: "", "shows no text"),
    "picture.html": (lambda: "<img src=a.png>", "only 1 picture"),
    "binary.html": (lambda: b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff", "cannot be decoded"),
    "prose.eml": (lambda: "Dear Ann, hello.", "does not begin with an e-mail's headers"),
    "sheet.docx": (lambda: zipped(**{"xl/workbook.xml": "<workbook/>"}), "is a workbook"),
    "pages.pdf": (lambda: blank_pdf(1001), "limit of 1,000 pages"),
    "swollen.pdf": (
        lambda: b"%PDF-1.4 <</Filter/FlateDecode>>stream\n" + zlib.compress(bytes(31 * 10**6), 1),
        "unpacked",
    ),
    "swollen.docx": (lambda: zipped(**{"_rels/.rels": bytes(31 * 10**6)}), "unpacked"),
    "long.html": (lambda: "<p>" + "word " * 200_001, "1,000,000 characters"),
    "quotes.html": (lambda: "<blockquote>" * 150 + "a<br>" * 9000, "1,000,000 characters"),
    "deep.html": (lambda: "<div>" * 50_000 + "Hi.", "200 levels"),
    "deep.eml": (lambda: nested_mail(25), "20 levels"),
    "deeper.eml": (lambda: nested_mail(5000), "1,000 parts"),
    "header.eml": (lambda: "Subject: " + "=?a " * 9000 + "\n\nHi.", "header Subject"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(name):
    make, message = REFUSED[name]
    with pytest.raises(InputError, match=f"^it .*{message}"):
        taken(make(), name[name.index(".") :])
