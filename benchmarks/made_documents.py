"""Has LibreOffice, pandoc, pdfLaTeX and Chromium set the texts in ``texts/`` as PDF and Word files.

Each text is Markdown with one sentence on each line, so its sentences are known. Only TeX has
hyphenation patterns as Debian installs it, so the others are given soft hyphens in long words.
"""

import re
import subprocess
from functools import partial
from pathlib import Path

import docx
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Mm, Pt

HEADER = "Quillfeather Archive"  # these words, and "Page" and "Seite", are in none of the texts
MARKDOWN = ("-f", "markdown-smart")
TABLE = re.compile(r"(?m)(?:^\|.*\n)+")
SYLLABLE = re.compile(r"(?<=\w\w[aeiou])(?=[bdfglmnprstv][aeiou]\w\w)")


def run(*command, given=None, folder=None):
    options = {"capture_output": True, "text": True, "check": True}
    return subprocess.run(command, input=given, cwd=folder, **options).stdout


def cells(table):
    rows = [[cell.strip() for cell in row.strip("|").split("|")] for row in table.splitlines()]
    return [rows[0], *rows[2:]]


def with_soft_hyphens(text):
    return re.sub(r"\b[^\W\d]{8,}", lambda word: SYLLABLE.sub("\xad", word[0]), text)


def pandoc(text, path, options=()):
    run("pandoc", *MARKDOWN, "-o", path, *options, given=text)


def latex(text, path, options, preamble=""):
    def floating(table):
        rows = cells(table[0])
        body = "".join(" & ".join(row) + r" \\ " for row in rows)
        columns = "p{2cm}" + "r" * (len(rows[0]) - 1)
        return (
            rf"\begin{{table}}[t]\begin{{tabular}}{{{columns}}}{body}\end{{tabular}}\end{{table}}"
        )

    body = run("pandoc", "-t", "latex", given=TABLE.sub(floating, text))
    source = (
        rf"\documentclass[{options}]{{article}}\usepackage{{hyperref}}\def\tightlist{{}}"
        rf"{preamble}\begin{{document}}{body}\end{{document}}"
    )
    path.with_suffix(".tex").write_text(source, "utf-8")
    run("pdflatex", "-interaction=batchmode", path.stem, folder=path.parent)


def libreoffice(text, path, columns, size, font, paper=(210, 297), justified=False):
    """Lay pandoc's Word file out on pages, and have LibreOffice save it as ``path``."""
    source = path.parent / "sources" / f"{path.stem}.docx"
    source.parent.mkdir(exist_ok=True)
    pandoc(with_soft_hyphens(text) if justified else text, source)
    document = docx.Document(source)
    [section] = document.sections
    section.page_width, section.page_height = map(Mm, paper)
    section.left_margin = section.right_margin = Mm(20)
    section.top_margin = section.bottom_margin = Mm(25)
    section.header_distance = section.footer_distance = Mm(12)
    section._sectPr.append(OxmlElement("w:cols", {qn("w:num"): str(columns)}))
    section.header.paragraphs[0].text = HEADER
    section.footer.paragraphs[0].text = "Page "
    section.footer.paragraphs[0]._p.append(OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"}))
    for style in document.styles:
        if style.name in ("Normal", "Body Text", "First Paragraph", "Compact"):
            style.font.name, style.font.size = font, Pt(size)
        if justified and style.name in ("Body Text", "First Paragraph"):
            style.paragraph_format.alignment = WD_ALIGN_PARAGRAPH.JUSTIFY
    for table in document.tables:  # pandoc gives no widths, and LibreOffice then cuts columns off
        width = Mm((paper[0] - 50) / columns / len(table.columns))
        for column in table.columns:
            column.width = width
            for cell in column.cells:
                cell.width = width
                for each in cell.paragraphs[0].runs:
                    each.font.size = Pt(9)
    document.save(source)
    profile = f"-env:UserInstallation={(path.parent / 'profile').as_uri()}"
    run("soffice", profile, "--convert-to", path.suffix[1:], "--outdir", path.parent, source)


def chromium(text, path, style):
    given = with_soft_hyphens(text) if "justify" in style else text
    body = run("pandoc", *MARKDOWN, "-t", "html", given=given)
    page = path.with_suffix(".html")
    page.write_text(
        f"<!doctype html><meta charset=utf-8><style>@page {{margin: 22mm; @top-left {{content: "
        f"'{HEADER}'}} @bottom-center {{content: counter(page)}}}} .footnote-back {{display: none}}"
        f"h1 {{font-size: 1.3em}} td, th {{padding: 2px 8px}} {style}</style>{body}",
        "utf-8",
    )
    flags = ("--no-sandbox", "--no-pdf-header-footer", f"--print-to-pdf={path}")
    run("chromium-headless-shell", *flags, page.as_uri())


RUNNING_HEAD = rf"\pagestyle{{myheadings}}\markboth{{{HEADER}}}{{{HEADER}}}"
DROP_CAP = "h1 + p::first-letter {float: left; font-size: 3.2em; line-height: 0.9}"
# The layouts that the reader was written with in view, by the name of the file that each makes.
SEEN = {
    "libreoffice-1.pdf": partial(libreoffice, columns=1, size=12, font="Liberation Serif"),
    "libreoffice-2.pdf": partial(
        libreoffice, columns=2, size=12, font="Liberation Sans", justified=True
    ),
    "pandoc-1.pdf": pandoc,
    "pdflatex-1.pdf": partial(latex, options="12pt,a4paper", preamble=RUNNING_HEAD),
    "pdflatex-2.pdf": partial(latex, options="11pt,twocolumn"),
    "chromium-1.pdf": partial(chromium, style=f"body {{font: 13pt/1.4 sans-serif}} {DROP_CAP}"),
    "chromium-2.pdf": partial(chromium, style="body {columns: 2; text-align: justify}"),
    "pandoc.docx": pandoc,
    "libreoffice.docx": partial(libreoffice, columns=2, size=11, font="Noto Sans", justified=True),
}
UNSEEN = {
    "libreoffice-1.pdf": partial(
        libreoffice, columns=1, size=11, font="DejaVu Serif", paper=(148, 210), justified=True
    ),
    "libreoffice-2.pdf": partial(
        libreoffice, columns=2, size=13, font="Noto Serif", paper=(279, 216)
    ),
    "pandoc-1.pdf": partial(
        pandoc, options=("-Vpapersize=a5", "-Vfontfamily=mathpazo", "-Vlinestretch=1.5", "-N")
    ),
    "pdflatex-1.pdf": partial(latex, options="10pt,a5paper,twoside", preamble=RUNNING_HEAD),
    "pdflatex-2.pdf": partial(
        latex,
        options="12pt,a4paper,twocolumn,twoside",
        preamble=rf"\usepackage[T1]{{fontenc}}\usepackage{{times,microtype}}{RUNNING_HEAD}",
    ),
    "chromium-1.pdf": partial(
        chromium,
        style="@page {size: A5} body {font: 11pt/2 'Noto Sans'; text-align: justify} "
        "p {margin: 0; text-indent: 2em}",
    ),
    "chromium-2.pdf": partial(
        chromium,
        style=f"@page {{size: A4 landscape}} body {{columns: 2; font: 14pt 'DejaVu Serif'}} "
        f"{DROP_CAP}",
    ),
    "pandoc.docx": pandoc,
    "libreoffice.docx": partial(libreoffice, columns=1, size=12, font="Noto Serif", justified=True),
}


def made(folder, group):
    """Yield each text of the group "seen" or "unseen" with each of its files, made only once."""
    folder.mkdir(parents=True, exist_ok=True)
    for source in sorted(Path(__file__).with_name("texts").glob(f"{group}-*.md")):
        text = source.read_text("utf-8")
        for name, make in (SEEN if group == "seen" else UNSEEN).items():
            if not (path := folder.resolve() / f"{source.stem}-{name}").exists():
                make(text, path)
            yield text, path
