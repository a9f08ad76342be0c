"""Mail is read as a mail program shows it, however loosely it was labelled."""

import base64
import io

import pytest
from support import ROOT

from chunkwise.errors import InputError
from chunkwise.files.documents.reading import extract_text


def taken(data, suffix=".eml"):
    found, note = extract_text(io.BytesIO(data), "it", None, suffix)
    assert note is None
    return found


def sample(name):
    return (ROOT / "tests" / "files" / "samples" / name).read_bytes()


def encoded_word(label, data):
    return b"=?%s?B?%s?=" % (label.encode(), base64.b64encode(data))


@pytest.mark.parametrize(
    ("label", "codec", "words"),
    [
        ("windows-874", "cp874", "ขอคืนเงิน…"),
        ("ISO-8859-8-I", "iso-8859-8", "הגיע שבור"),
        ("cp-850", "cp850", "Très déçu"),
        ("x-windows-949", "cp949", "똠방각하"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("gb2312", "gb18030", "朱镕基要退款€"),
        ("big5", "cp950", "退款€"),
        ("x-sjis", "cp932", "①返金"),
        ("iso-2022-jp", "iso2022_jp_ext", "返金ｶﾅ"),
        ("iso-2022-kr", "iso2022_kr", "환불"),
        ("iso-8859-1", "cp1252", "It’s €5"),
        ("iso-8859-9", "cp1254", "İade €5"),
        ("x-mac-roman", "mac-roman", "Très déçu"),
        ("unicode-1-1-utf-7", "utf-7", "Très déçu"),
        ("unicode", "utf-8", "Plain text"),
        ("utf-8*fr", "utf-8", "Très déçu"),
    ],
)
def test_a_charset_by_any_of_its_labels_in_headers_and_bodies_alike(label, codec, words):
    data = words.encode(codec)
    word, halves = (
        encoded_word(label, data),
        [encoded_word(label, it) for it in (data[:3], data[3:])],
    )
    for subject in (word, b"\r\n ".join(halves), data):
        found = taken(
            b"Subject: Re: %s !\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n"
            b'--b\r\nContent-Type: text/plain; charset="%s"\r\n\r\n%s\r\n'
            b'--b\r\nContent-Type: application/pdf; name="%s"\r\n\r\n\r\n--b--'
            % (subject, label.encode(), data, word)
        )
        assert found.text == f"Subject: Re: {words} !\n\n{words}"
        assert words in found.left_out[0]


def test_a_subject_that_cannot_be_decoded_is_noted():
    found = taken(b"Subject: Hi =?utf-8?B?a?=\n\nIt broke.")
    assert found.text == "Subject: Hi \ufffd\n\nIt broke."
    assert "subject could not be decoded" in found.notes[1]


def test_html_may_declare_its_own_charset():
    page = '<meta charset="koi8-r"><p>Лампа сломана.'.encode("koi8-r")
    assert taken(b"Content-Type: text/html\n\n" + page).text == "Лампа сломана."


@pytest.mark.parametrize(
    "name", ["base64 ", "BASE64;", "\r\n\tbase64", "base64 (it is)", "Quoted-Printable\t", "8-bit"]
)
def test_a_transfer_encoding_however_it_is_spelt(name):
    body = {"b": "VHLDqHM=", "q": "Tr=C3=A8s", "8": "Très"}[name.strip()[0].lower()]
    message = f"Content-Type: text/plain\r\nContent-Transfer-Encoding: {name}\r\n\r\n{body}"
    assert taken(message.encode()).text == "Très"


def test_headers_after_a_broken_one_do_not_pass_for_the_body():
    with pytest.raises(InputError, match="among its headers is broken"):
        taken(b"Subject: A long\nline\nContent-Transfer-Encoding: base64\n\nVHLDqHM=")


def test_outlook_messages():
    found = taken(sample("reply.msg"), "")  # known by its content
    assert found.text.startswith("Subject: Réponse: lampe 💡\n\nTrès déçu.\n\nFrom: Shop\nSent:")
    assert found.left_out[0] == "2 attachments ('reçu.txt' and 'Older.msg')"
    assert taken(sample("russian.msg"), ".msg").text == "Subject: Возврат\n\nЛампа сломана."
    assert taken(b"Subject: Hi\n\nIt is an .eml.", ".msg").text == "Subject: Hi\n\nIt is an .eml."


def test_an_outlook_body_in_rich_text_alone_is_refused_by_name():
    html, rich_text = (it.encode("utf-16-le") for it in ("10130102", "10090102"))
    with pytest.raises(InputError, match="only as rich text"):
        taken(sample("russian.msg").replace(html, rich_text))


def test_an_outlook_message_that_is_cut_short_loses_nothing_in_silence():
    data, outcomes = sample("reply.msg"), set()
    for length in range(100, len(data), 400):
        try:
            outcomes.add(taken(data[:length], ".msg") == taken(data))
        except InputError as error:
            outcomes.add("cannot be read as an Outlook message" in str(error))
    assert outcomes == {True}
