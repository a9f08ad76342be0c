"""How well PDF and Word files are read, beside other extractors whose text goes to our splitter.

    documents.py seen|unseen [-v]  files made from known texts; -v lists our faults
    documents.py real [FOLDER]     chunks that seem cut in mid-sentence, in real PDFs
    documents.py time              10, 100 and 1,000 pages

The reader was written with the "seen" texts and layouts in view, and the real PDFs. pdfminer.six,
pdfplumber and pdftext are measured if they are installed.
"""

import io
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from time import process_time

import pypdfium2
import regex
from common import SHARED, WORK
from made_documents import HEADER, TABLE, cells, latex, made, run

from chunkwise.errors import InputError
from chunkwise.files.documents.reading import extract_text, read_document
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span

MARK = re.compile(r"\[\^(\d)\]:?")
WORD = regex.compile(r"[\p{L}\p{M}\p{Nd}\xad]+(?:[-‐][\p{L}\p{M}\p{Nd}\xad]+)*")
# What the layouts add: the header, and the numbers of pages, headings, items and footnotes.
ADDED = re.compile(rf"{HEADER.replace(' ', '|')}|Page|\d\d?")


def pdfium(path):
    pages = (page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path))
    return "\n\n".join(pages).replace("\ufffe", "")  # its mark for a hyphen that ends a line


def pdfplumber(path):
    with import_module("pdfplumber").open(path) as document:
        return "\n\n".join(page.extract_text(use_text_flow=True) for page in document.pages)


def pdfminer(path):
    return import_module("pdfminer.high_level").extract_text(path).replace("-\n", "")


def pdftext(path):
    return import_module("pdftext.extraction").plain_text_output(str(path))


PEERS = {"pdftotext": lambda path: run("pdftotext", path, "-"), "PDFium": pdfium}
PEERS |= {it.__name__: it for it in (pdfminer, pdfplumber, pdftext) if find_spec(it.__name__)}


def chunks(text, language="en"):
    whole = Span(0, len(text))
    return [span.of(text) for span in Outline(text, [whole], language).split(whole, "sentence")]


def letters(text):
    """Only a text's letters and digits, so that a misspelt word does not count as a cut too."""
    return regex.sub(r"[^\p{Lu}\p{Ll}\p{Nd}]", "", unicodedata.normalize("NFKD", text)).translate(
        {ord("ı"): "i"}
    )


def sentences(source):
    """Yield each sentence's spellings: with and without its own number, and its footnote's."""
    for line in source.splitlines():
        if line and line[0] not in "#|":
            forms = (MARK.sub(r"\1", line), re.sub(r"^\d\. ", "", MARK.sub("", line)))
            yield line, set(map(letters, forms))


def words(text):
    return Counter(WORD.findall(text.replace("‐", "-")))


def faults(source, text, language, warnings=()):
    """Return what is wrong with a text that was extracted, by kind."""
    found, run_together = chunks(text, language), letters(text)
    whole, rows = set(map(letters, found)), {tuple(WORD.findall(chunk)) for chunk in found}
    true, got = words(re.sub(r"(?m)^\d\. ", "", MARK.sub("", source))), words(text)
    lost = list((true - got).elements())
    table = [row for each in TABLE.findall(source) for row in cells(each)]
    extra = (got - true - Counter(table[0])).elements()  # a table's head may be set twice
    invented = [word for word in extra if not ADDED.fullmatch(word)]
    # A note on hyphens or on first letters answers only for a word that is otherwise right.
    is_noted = any("rejoined" in warning for warning in warnings)
    noted = {it.replace("-", "") for it in lost} & {it.replace("-", "") for it in invented}
    known = list(sentences(source))
    return {
        "sentences": known,
        "cut or merged": [line for line, forms in known if not forms & whole],
        "interrupted": [line for line, forms in known if not any(f in run_together for f in forms)],
        "rows": table,
        "rows broken": [row for row in table if tuple(WORD.findall(" ".join(row))) not in rows],
        "words": list(true.elements()),
        "lost": lost,
        "invented": invented,
        "with no note": [
            it for it in lost + invented if not (is_noted and it.replace("-", "") in noted)
        ],
    }


def made_files(group, verbose=None):
    totals = defaultdict(Counter)
    for source, path in made(WORK / "documents", group):
        language = "de" if "miete" in path.name else "en"
        ours, _ = read_document(path, None)
        found = {f"chunkwise {path.suffix}": faults(source, ours.text, language, ours.warnings)}
        for kind, cases in found[f"chunkwise {path.suffix}"].items():
            if verbose and cases and kind not in ("sentences", "rows", "words"):
                print(path.name, kind, cases)
        if path.suffix == ".pdf":
            found |= {name: faults(source, read(path), language) for name, read in PEERS.items()}
        for name, kinds in found.items():
            totals[name].update({"files": 1} | {kind: len(it) for kind, it in kinds.items()})
    print("An altered word is both lost and invented. Interrupted: other text stands inside it.")
    print(f"{'':16}", *totals["pdftotext"], sep="  ")
    for name, counts in totals.items():
        share = counts["cut or merged"] / counts["sentences"]
        print(
            f"{name:16}", *(f"{n:{len(it)}}" for it, n in counts.items()), f"{share:.1%}", sep="  "
        )


def real_files(folder=SHARED / "data" / "pdf"):
    paths = sorted(Path(folder).glob("*.pdf"))
    for name, read in ({"chunkwise": lambda it: read_document(it, None)[0].text} | PEERS).items():
        started = process_time()
        texts = list(map(read, paths))
        seconds, found = process_time() - started, list(map(chunks, texts))
        cuts = [sum(a[-1].islower() and b[0].islower() for a, b in pairwise(it)) for it in found]
        total = sum(map(len, found))
        print(f"{name:11} {sum(cuts)} of {total}, {sum(cuts) / total:.1%} {cuts} {seconds:.1f} s")


def timing():
    """Short pages hold so little that 1,000 of them are within the limit on text."""
    source, full = next(it for it in made(WORK / "documents", "seen") if "latex-2" in it[1].name)
    small = r"\usepackage[papersize={10cm,9.5cm},margin=1cm]{geometry}"
    latex(source, short := full.with_name("short.pdf"), "10pt", small)
    for name, path, counts in (("short", short, (10, 100, 1000, 1001)), ("full", full, [1000])):
        original = pypdfium2.PdfDocument(path)
        for count in counts:
            document = pypdfium2.PdfDocument.new()
            document.import_pages(original, [at % len(original) for at in range(count)])
            document.save(stream := io.BytesIO())
            started = process_time()
            try:
                found, _ = extract_text(io.BytesIO(stream.getvalue()), "it", None)
                outcome = f"{len(found.text):,} characters"
            except InputError as error:
                outcome = str(error)
            print(f"{count:5} {name} pages: {process_time() - started:6.2f} s, {outcome}")


if __name__ == "__main__":
    what, *rest = sys.argv[1:] or ["unseen"]
    if what in ("seen", "unseen"):
        made_files(what, *rest)
    else:
        {"real": real_files, "time": timing}[what](*rest)
