"""Text is read as it was saved, or refused; sound UTF-8 is never taken for anything else."""

import bz2
import gzip
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkwise.errors import InputError
from chunkwise.files import source
from chunkwise.files.source import Source, choose_encoding, decode


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_utf_8_and_whatever_has_a_mark_is_read_without_a_notice(text, saved_as):
    encoding, notice = choose_encoding(data := text.encode(saved_as), "it", None)
    assert (data.decode(encoding).lstrip("\ufeff"), notice) == (text.lstrip("\ufeff"), None)


def test_reviews_saved_on_windows(reviews):
    texts = [text for text in reviews.values() if not text.isascii()][:200]
    saved = [data for text in texts if not (data := text.encode("cp1252", "ignore")).isascii()]
    found = [choose_encoding(data, "it", None) for data in saved]
    assert len(saved) > 80
    assert {encoding for encoding, _ in found} == {"cp1252"}
    assert all("`encoding=`" in notice for _, notice in found)
    assert {notice.code for _, notice in found} == {"guessed-encoding"}


@pytest.mark.parametrize("saved_as", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_may_have_an_odd_passage(saved_as):
    text = "“%2$s” ögesinde “%1$s” özniteliği bulunamadı"
    found, note = decode(text.encode(saved_as), "it", None)
    assert (found, note.code) == (text, "guessed-encoding")


@pytest.mark.parametrize(
    "text",
    [
        "Dateinamen sollten nicht mit einem Leerzeichen beginnen\0",
        "Найден анонимный тег; теги не могут быть созданы.\0",
    ],
)
def test_utf_8_with_a_stray_zero_byte_is_not_taken_for_utf_16(text):
    assert choose_encoding(text.encode(), "it", None) == ("utf-8", None)
    with pytest.raises(InputError, match="is not plain text"):
        decode(text.encode(), "it", None)


def test_importing_loads_nothing_for_compression_or_for_guessing_encodings():
    code = "import sys, chunkwise; assert not {'xopen', 'charset_normalizer'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("shift", range(4))
def test_the_sample_of_a_large_file_cuts_no_character(saved_as, shift, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK", 128)
    marks = "“é”" if saved_as == "cp1252" else "😡退"
    for start in range(50, 130, 4):
        text = "a plain start, " * 9
        text = text[: start + shift] + f"{marks} and the rest of it goes on for a while. " * 9
        (path := tmp_path / "large").write_bytes(text.encode(saved_as))
        (opened := Source(path)).choose_encoding(None)
        assert "".join(opened.lines()) == text


@pytest.mark.parametrize(
    ("name", "pack"),
    [("a.csv", gzip.compress), ("a.csv.gz", bytes), ("a.gz", lambda it: bz2.compress(it, 1))],
)
def test_compression_is_told_from_the_content_and_not_the_name(name, pack, tmp_path):
    (tmp_path / name).write_bytes(pack(b"a,b\n1,2\n"))
    assert list(Source(tmp_path / name).lines()) == ["a,b\n", "1,2\n"]


def test_japanese_that_is_valid_ascii_is_not_taken_for_it():
    text = "この映画は素晴らしい。The plot is dull."
    read, note = decode(text.encode("iso2022_jp"), "it", None)
    assert (read, note.code) == (text, "guessed-encoding")
