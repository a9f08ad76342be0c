"""The parts of a Word or Excel file, which is a zip of XML files that link to each other."""

import posixpath
from typing import Any, NamedTuple
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree

# Strict Open XML has the same elements under other namespaces.
_STRICT = {
    b"purl.oclc.org/ooxml/%s/%s" % name: b"schemas.openxmlformats.org/%s/2006/%s" % name
    for name in [(b"wordprocessingml", b"main"), (b"officeDocument", b"math")]
}


class Link(NamedTuple):
    kind: str  # such as "styles" or "worksheet"
    part: str


class Package:
    """Finds parts as Office does: by their links, in any case and with either kind of slash."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive = archive
        self.parts = {_normal(file.filename): file for file in archive.infolist()}

    def main_part(self) -> str | None:
        linked = [part for kind, part in self.links("").values() if kind == "officeDocument"]
        return next((it for it in (*linked, "/xl/workbook.xml") if it in self.parts), None)

    def links(self, part: str) -> dict[str, Link]:
        """Return a part's links by id, without those that lead outside the file or nowhere."""
        folder, name = posixpath.split(part)
        listing = _normal(f"{folder}/_rels/{name}.rels")
        found = {}
        for link in self.xml(listing) if listing in self.parts else ():
            target = _normal(posixpath.join(folder, link.get("Target", "").replace("\\", "/")))
            if target in self.parts:
                found[link.get("Id")] = Link(link.get("Type", "").rpartition("/")[2], target)
        return found

    def read(self, part: str) -> bytes:
        return self.archive.read(self.parts[part])

    def xml(self, part: str) -> Any:
        data = self.read(part)
        for strict, usual in _STRICT.items():
            data = data.replace(strict, usual)
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(data, parser)


def _normal(name: str) -> str:
    return posixpath.normpath("/" + unquote(name).replace("\\", "/").lstrip("/")).lower()
