"""Puts a form's answers beside their labels. A PDF keeps them in fields, or sets them last."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from pypdfium2 import raw

from chunkwise.files.documents.pdf_lines import Page, Piece, placed

_ANNOTATIONS = {
    raw.FPDF_ANNOT_WIDGET: "form field",
    raw.FPDF_ANNOT_TEXT: "comment",
    raw.FPDF_ANNOT_FREETEXT: "comment",
    raw.FPDF_ANNOT_FILEATTACHMENT: "attachment",
}
_BOXES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_CHOICES = (raw.FPDF_FORMFIELD_COMBOBOX, raw.FPDF_FORMFIELD_LISTBOX)
_NOT_SHOWN = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_TICKS = "☐", "☒"
_MOST_PLACINGS = 1_000_000  # fields times lines, on a page


def with_answers(page: Any, read: Page, left_out: Counter[str]) -> Page:
    """Add the answers in a page's fields to its lines, and count its other annotations."""
    lines, box = _beside_labels(read.lines), raw.FS_RECTF()
    for at in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, at)
        noun = _ANNOTATIONS.get(raw.FPDFAnnot_GetSubtype(annotation))
        is_field = noun == "form field" and page.formenv and at * len(lines) < _MOST_PLACINGS
        if is_field and (answer := _answer(page.formenv, annotation)) is not None:
            raw.FPDFAnnot_GetRect(annotation, box)
            turn, sheet = page.get_rotation() // 90, page.get_bbox()
            left, right, one = placed(box, box.left, box.bottom, sheet, turn)
            *_, other = placed(box, box.right, box.top, sheet, turn)
            if text := " ".join(answer.split()):
                _place(Piece(text, left, right, min(one, other), abs(one - other)), lines)
        elif noun:
            left_out[noun] += 1
        raw.FPDFPage_CloseAnnot(annotation)
    return read._replace(lines=lines)


def _answer(form: Any, field: Any) -> str | None:
    """Return what a field shows, or None for a button, a signature, a password or a hidden one."""
    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if raw.FPDFAnnot_GetFlags(field) & _NOT_SHOWN:
        return None
    if kind in _BOXES:
        # PDFium misses a tick whose picture has another name than its state, as LibreOffice's may.
        is_set = _string(raw.FPDFAnnot_GetStringValue, field, b"V") not in ("", "Off")
        is_alone = raw.FPDFAnnot_GetFormControlCount(form, field) == 1
        return _TICKS[bool(raw.FPDFAnnot_IsChecked(form, field)) or (is_set and is_alone)]
    value = _string(raw.FPDFAnnot_GetFormFieldValue, form, field)
    if kind in _CHOICES:  # whose value may be only a code for what is shown
        options = range(raw.FPDFAnnot_GetOptionCount(form, field))
        chosen = (at for at in options if raw.FPDFAnnot_IsOptionSelected(form, field, at))
        labels = (_string(raw.FPDFAnnot_GetOptionLabel, form, field, at) for at in chosen)
        return ", ".join(labels) or value
    is_secret = raw.FPDFAnnot_GetFormFieldFlags(form, field) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
    return value if kind == raw.FPDF_FORMFIELD_TEXTFIELD and not is_secret else None


def _string(getter: Callable[..., int], *arguments: Any) -> str:
    buffer = (raw.FPDF_WCHAR * (getter(*arguments, None, 0) // 2))()
    getter(*arguments, buffer, 2 * len(buffer))
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")


def _place(field: Piece, lines: list[Piece]) -> None:
    """Join an answer to the label on its level, or else put it after the nearest line above.

    The field's ``baseline`` is its foot, and its ``size`` is its height.
    """
    top = field.baseline + field.size

    def distance(at: int) -> float:
        return max(lines[at].left - field.right, field.left - lines[at].right, 0)

    level = [
        at
        for at, line in enumerate(lines)
        if max(field.baseline - line.size / 2, top - 2.5 * line.size) < line.baseline < top - 2
        if field.text in _TICKS or line.left < field.left  # only a box's label may follow it
    ]
    if level:
        # A box between two words may belong to either, so it joins both, as it does on the page.
        close = [it for it in level if distance(it) < 3 * lines[it].size and field.text in _TICKS]
        first, *others = close or [min(level, key=distance)]
        parts = sorted([field, *(lines[it] for it in (first, *others))], key=lambda it: it.left)
        right = max(lines[it].right for it in (first, *others))
        lines[first] = lines[first]._replace(text=" ".join(it.text for it in parts), right=right)
        for at in reversed(others):
            del lines[at]
        return
    above = [at for at, line in enumerate(lines) if line.baseline >= top - 2]
    at = min(above, key=lambda it: lines[it].baseline + distance(it), default=-1)
    size = lines[at].size if lines else 10
    lines.insert(at + 1, field._replace(right=field.left + size, baseline=top - size, size=size))


def _beside_labels(lines: list[Piece]) -> list[Piece]:
    """Join to their labels the answers that were set after them all, as in a flattened form.

    A line of the next column may happen to stand beside a colon, but hardly two in a row.
    """
    labels: dict[int, list[int]] = {}  # those that nothing follows on their level, by baseline
    pairs: dict[int, int] = {}  # each answer's label
    for at, line in enumerate(lines):
        level = round(line.baseline)
        near = (it for y in range(level - 4, level + 5) for it in labels.get(y, [])[-9:])
        on_its_left = [it for it in near if lines[it].left < line.left]
        if line.text.rstrip("_. ").endswith((":", "：")):
            labels.setdefault(level, []).append(at)
        elif on_its_left:
            label = max(on_its_left, key=lambda it: lines[it].left)
            labels[round(lines[label].baseline)].remove(label)
            if label < at - 1:
                pairs[at] = label
    moved = {pairs[at]: at for at in pairs if at - 1 in pairs or at + 1 in pairs}
    return [
        line._replace(text=f"{line.text} {lines[moved[at]].text}") if at in moved else line
        for at, line in enumerate(lines)
        if pairs.get(at) not in moved
    ]
