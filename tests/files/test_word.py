"""A file that Word opens is read as Word shows it, forms included."""

import io
import zipfile

import pytest
from support import ROOT

from chunkwise.errors import InputError
from chunkwise.files.documents.reading import extract_text, read_document

WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def links(**targets):
    each = (
        f'<Relationship Id="{it}" Type="{LINKS}/{it}" Target="{targets[it]}"/>' for it in targets
    )
    return f"<Relationships>{''.join(each)}</Relationships>"


def parts(body, level='<w:numFmt w:val="decimal"/><w:lvlText w:val="%1."/>', **targets):
    return {
        "_rels/.rels": links(officeDocument="word/document.xml"),
        "word/_rels/document.xml.rels": links(numbering="numbering.xml", **targets),
        "word/document.xml": f'<w:document xmlns:w="{WORD}"><w:body>{body}</w:body></w:document>',
        "word/numbering.xml": f'<w:numbering xmlns:w="{WORD}"><w:abstractNum w:abstractNumId="0">'
        f'<w:lvl w:ilvl="0"><w:start w:val="1"/>{level}</w:lvl></w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num></w:numbering>',
    }


def taken(files):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return extract_text(io.BytesIO(stream.getvalue()), "it", None, ".docx")[0]


def run(text, font=None):
    setting = f'<w:rPr><w:rFonts w:ascii="{font}"/></w:rPr>' if font else ""
    return f'<w:r>{setting}<w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(*runs, setting=""):
    return f"<w:p><w:pPr>{setting}</w:pPr>{''.join(runs)}</w:p>"


def field(data, result=""):
    mark = '<w:r><w:fldChar w:fldCharType="{}">{}</w:fldChar></w:r>'.format
    begin = mark("begin", f"<w:ffData>{data}</w:ffData>")
    shown = result and mark("separate", "") + run(result)
    return f"{begin}<w:r><w:instrText>FORM</w:instrText></w:r>{shown}{mark('end', '')}"


def control(content, setting=""):
    return f"<w:sdt><w:sdtPr>{setting}</w:sdtPr><w:sdtContent>{content}</w:sdtContent></w:sdt>"


def symbol(font, code):
    return f'<w:r><w:sym w:font="{font}" w:char="{code}"/></w:r>'


ITEM = paragraph(run("It failed."), setting='<w:numPr><w:numId w:val="1"/></w:numPr>')
CHOICES = '<w:listEntry w:val="slight"/><w:listEntry w:val="severe"/>'


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (field("<w:checkBox><w:checked/></w:checkBox>"), "☒"),
        (field('<w:checkBox><w:default w:val="1"/></w:checkBox>'), "☒"),
        (field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'), "☐"),
        (field("<w:checkBox><w:sizeAuto/></w:checkBox>"), "☐"),
        (field(f'<w:ddList><w:result w:val="1"/>{CHOICES}</w:ddList>'), "severe"),
        (field(f'<w:ddList><w:default w:val="1"/>{CHOICES}</w:ddList>'), "severe"),
        (field(f"<w:ddList>{CHOICES}</w:ddList>"), "slight"),
        (field("<w:textInput/>", "a knee"), "a knee"),
        (control(run("☒", "MS Gothic")), "☒"),
        (control(run("severe"), '<w:showingPlcHdr w:val="0"/>'), "severe"),
        (control(symbol("Wingdings 2", "F052")), "☑"),
        (symbol("Wingdings", "F0A8") + symbol("Wingdings", "00FE"), "☐☑"),
        (run("\uf0fd", "Wingdings") + run("ü", "Wingdings"), "☒✓"),
        (symbol("Symbol", "F0B3") + run(" 5 m", "Symbol") + run("g"), "≥ 5 μg"),
    ],
    ids=range(14),
)
def test_answers_and_symbols_are_text(answer, text):
    found = taken(parts(paragraph(run("Hurt: "), answer, run(" today"))))
    assert (found.text, found.left_out) == (f"Hurt: {text} today", ())


def test_a_ticked_bullet_stays_ticked():
    bullet = '<w:numFmt w:val="bullet"/><w:lvlText w:val="{}"/>'
    bullet += '<w:rPr><w:rFonts w:ascii="Wingdings"/></w:rPr>'
    found = [taken(parts(ITEM, bullet.format(it))).text for it in "\uf0fe☐\uf0a7"]
    assert found == ["☑ It failed.", "☐ It failed.", "- It failed."]


def test_what_is_no_answer_is_left_out_and_named():
    prompt, unanswered = run("Click or tap here."), "<w:showingPlcHdr/>"
    cells = [f"<w:tc>{paragraph(it)}</w:tc>" for it in (run("Age"), prompt, run("years"))]
    row = f"<w:tbl><w:tr>{cells[0]}{control(cells[1], unanswered)}{cells[2]}</w:tr></w:tbl>"
    others = symbol("Webdings", "F021") + "<w:r><w:object><w:control/></w:object></w:r>"
    found = taken(parts(paragraph(run("Name: "), control(prompt, unanswered), others) + row))
    assert found.text == "Name:\n\nAge |  | years"
    assert found.left_out == ("2 unanswered form fields", "1 symbol", "1 ActiveX control")


@pytest.mark.parametrize(
    ("kind", "rest", "text"),
    [("drop", "t is", "It is"), ("margin", " am", "I am"), ("none", "Go", "I\n\nGo")],
)
def test_a_drop_cap_begins_its_paragraph(kind, rest, text):
    cap = paragraph(run("I"), setting=f'<w:framePr w:dropCap="{kind}"/>')
    assert taken(parts(cap + paragraph(run(rest)))).text == text


@pytest.mark.parametrize(
    ("name", "content", "text", "left_out"),
    [
        ("a.html", "<p>It <b>broke</b>.<img>", "It broke.\n\n", "1 picture"),
        ("a.mht", "Content-Type: text/html\n\n<p>It broke.<img>", "It broke.\n\n", "1 picture"),
        ("a.rtf", "{\\rtf1 It broke.}", "", "1 embedded file"),
    ],
)
def test_a_page_that_a_program_inserted(name, content, text, left_out):
    files = parts(f'<w:altChunk xmlns:r="{LINKS}" r:id="aFChunk"/>{ITEM}', aFChunk=name)
    found = taken(files | {f"word/{name}": content})
    assert (found.text, found.left_out) == (f"{text}1. It failed.", (left_out,))


def changed(in_names=("", ""), in_content=("", ""), **targets):
    files = parts(ITEM, **targets)
    return {name.replace(*in_names): it.replace(*in_content) for name, it in files.items()}


PACKAGINGS = {
    "dangling links": changed(image="NULL", hyperlink="#_top", header="gone.xml", styles=""),
    "backslashes": changed(("/", "\\"), ("word/document", "word\\document")),
    "leading slashes": {f"/{name}": it for name, it in parts(ITEM).items()},
    "another case": changed(("word/", "Word/")),
    "another name": changed(("document.", "document2."), ("document.", "document2.")),
    "a space": changed(("numbering.", "my%20list."), ("numbering.", "my list.")),
    "at the root": changed(("word/", ""), ("word/document", "document")),
    "absolute targets": changed(in_content=('"numbering.xml', '"/word/numbering.xml')),
    "strict": changed(in_content=(WORD, "http://purl.oclc.org/ooxml/wordprocessingml/main")),
    "utf-16": {name: it.encode("utf-16") for name, it in parts(ITEM).items()},
    "macros": changed(vbaProject="vbaProject.bin") | {"word/vbaProject.bin": b"\0\1"},
}


@pytest.mark.parametrize("name", PACKAGINGS)
def test_any_packaging_that_word_opens(name):
    assert taken(PACKAGINGS[name]).text == "1. It failed."


def test_an_entity_reads_no_file(tmp_path):
    (secret := tmp_path / "secret").write_text("password")
    files = parts(paragraph(run("Hello &it;")))
    declared = f'<!DOCTYPE x [<!ENTITY it SYSTEM "{secret.as_uri()}">]>'
    assert (
        taken(files | {"word/document.xml": declared + files["word/document.xml"]}).text == "Hello"
    )


def test_the_limit_is_on_all_that_is_unpacked():
    files = parts(ITEM, header="h.xml", footer="h.xml", image="big.bmp")
    assert taken(files | {"word/big.bmp": bytes(31 * 10**6)}).text == "1. It failed."
    with pytest.raises(InputError, match="30 MB of unpacked"):
        taken(files | {"word/h.xml": "<a>" + f"<b>{'x' * 10**6}</b>" * 16 + "</a>"})


def test_a_form_that_libreoffice_wrote():
    found, _ = read_document(ROOT / "tests" / "files" / "samples" / "claim.docx", None)
    assert found.text == (
        "Never again will I park there.\n\nWas anyone hurt? ☐ Yes ☒ No\n\nThe damage is severe.\n\n"
        "Towed: ☒\n\nWitness:\n\n☑ The dent is ≥ 5 cm wide."
    )
    assert found.left_out == ("1 unanswered form field", "1 ActiveX control")


@pytest.mark.parametrize("shade", ["", '<w:shd w:fill="000080"/>'])
def test_white_text_has_a_warning_unless_it_is_shaded(shade):
    white = '<w:r><w:rPr><w:color w:val="FFFFFF"/></w:rPr><w:t>Hire me.</w:t></w:r>'
    found = taken(parts(paragraph(white, setting=shade)))
    assert (found.text, len(found.warnings)) == ("Hire me.", 0 if shade else 1)
