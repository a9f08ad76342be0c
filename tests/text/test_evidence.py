"""Text is an earlier message, a signature or a chat only on clear signs. In doubt it is prose."""

import pytest

import chunkwise as cw
from chunkwise.text.spans import Span
from chunkwise.text.structure import blocks

AL = "Al Wu <al@example.org>"


def found(text, *kinds):
    every = blocks(text, Span(0, len(text)))
    return [(it.speaker, it.span.of(text)) for it in every if it.kind in kinds]


@pytest.mark.parametrize(
    "passage",
    [
        "On 4 May your driver came to the door and said this:",
        "On 4 May 2026 at 10:30 your agent wrote:",
        "On 4 May 2026 at 10:30, Dr Patel wrote:",
        "On 4 May 2026 at 10:30 I wrote to Support <help@example.org> as follows:",
        'On 4 May 2026 at 10:30, Bob <bob@example.org> wrote:\n\n"It is not my problem."',
        "At 9:10 on 4 May 2026 this came from help@example.org:",
        "Am 4. Mai 2026 um 10:30 schrieb mir Ihr Fahrer Folgendes:",
        "From: Ann Lee\nTo: The board\nDate: 4 May 2026 10:30\nSubject: Prices",
        "From: London\nSent: 4 May 2026 09:10\nTo: Paris",
        "From: London\nTo: Paris\nDate: 4 May 2026 09:10",
        "From: Ann <ann@example.org>\nDate: 4 May 2026 09:10\nMessage: It broke.",
        "--- Original review ---",
        f"{AL} on 01/24/2026 02:45 PM Vince:",
        ">> Read more about it here",
        ">from there it got worse.",
        ">>> print(total)",
        ">:( Not happy.",
        "To cancel you are told to open the menu and then to go to Settings\n> Account, in vain.",
        "Sent from the warehouse on Monday, it never came.",
        "Sent from my phone and never answered",
        "Best Picture",
        "Thanks For Nothing",
        "Thanks, Obama",
        "Best\nBattery life",
        "Thanks,\nCall Mr Smith on Monday.",
        "Thanks\nI WANT MY MONEY BACK",
        "--\nThe Second Week",
        "Risk: The supplier may close.\n\nIt was discussed.\n\nRisk: Prices may rise.",
        "Hazard: Fire.\nControl: Alarms.\nHazard: Flood.\nControl: Pumps.",
        "I am a: man\nLooking for: you?\nI am a: woman\nLooking for: you?",
        "Caution: Are you sure?\nCaution: Mind your head!",
        "Customer: Acme Ltd\nAgent: Al Wu",
        "The Good: I love it.\nThe Bad: It dies.\nThe Good: My kids like it.",
        "Monday: I called.\nTuesday: I called again.\nMonday: You hung up.",
        "Thanks\nOrder 55512345 Arrived Broken",
        f"Here is what I got:\n\nFrom: {AL}\nSent: 4 May 2026 09:10\nSubject: Lamp\n\nWe will.",
        f"This was the answer:\nOn 4 May 2026 at 09:10, {AL} wrote:\nWe will not.",
        "User: Who are you?\n\nOne.\n\nTwo.\n\nThree.\n\nSystem: What you run.",
        "9:00 Welcome: coffee and badges\n10:00 Keynote: the year ahead",
        "09:14 Disk: full\n09:15 Disk: emptied",
    ],
)
def test_own_words_are_no_quote_signature_or_chat(passage):
    text = f"The lamp broke.\n\n{passage}\n\nI want a refund. I will go to court."
    assert found(text, "quoted", "signature", "turn") == []


def test_records_that_are_the_whole_text_are_no_chat():
    assert found("Hazard: Fire.\nControl: Alarms.\nHazard: Flood.\nControl: Pumps.", "turn") == []
    assert found("Buyer: Quill Bakery Ltd.\nSeller: Wu & Son Ltd.", "turn") == []


def test_an_unmarked_message_that_begins_a_text_does_not_take_the_rest_with_it():
    assert found(f"On 4 May 2026 at 09:10, {AL} wrote:\nNo.\n\nI will sue.", "quoted") == []


def test_particulars_below_a_name_are_no_part_of_the_signature():
    text = "Please cancel.\n\nThank you\nAl Wu\nAmount owed: £420\nReason: Faulty"
    assert found(text, "signature") == [(None, "Thank you\nAl Wu")]


@pytest.mark.parametrize(
    "title", ["Pat Doe", "EXHIBIT A", "\fPage 1 of 2\f", "4/5/26 | Mail - Lamp"]
)
def test_a_mails_own_headers_under_a_title_begin_no_quote(title):
    text = f"{title}\n\nFrom: Al\nSent: 4 May 2026 09:10\nTo: Pat Doe\nSubject: Lamp\n\nIt broke."
    assert found(text, "quoted") == []
    assert [sender for sender, _ in found(f"Subject: RE: Lamp\n\n{text}", "quoted")] == ["Al"]


def test_a_sentence_that_introduces_a_quote_is_no_part_of_it():
    text = "On 4 May your driver came to the door and wrote this:\n> Not my problem.\nRefund me."
    assert found(text, "quoted") == [(None, "> Not my problem.")]


@pytest.mark.parametrize("mark", ["", "> "])
@pytest.mark.parametrize(
    "opening",
    [
        f"On Mon, May 4, 2026 at 9:10\u202fAM {AL} wrote:",
        "On Mon, May 4, 2026 at 9:10 AM Al Wu <\nal@example.org> wrote:",
        f"On Monday, May 4, 2026, 09:10:00 AM GMT+2, {AL}\nwrote:",
        f"Am Mo., 4. Mai 2026 um 09:10 Uhr schrieb {AL}:",
        f"{AL} schrieb am Mo., 4. Mai 2026, 09:10:",
        f"Le lun. 4 mai 2026 à 09:10, {AL} a écrit\xa0:",
        f"Op 4 mei 2026 om 09:10 heeft {AL} het volgende geschreven:",
        f"Den man. 4. maj 2026 kl. 09.10 skrev {AL}:",
        "El lun, 4 may 2026 a las 9:10, Al Wu (<al@example.org>) escribió:",
        f"пн, 4 мая 2026 г. в 09:10, {AL}:",
        f"2026年5月4日(月) 9:10 {AL}:",
        f"{AL} 于2026年5月4日周一 09:10写道：",
        f"2026년 5월 4일 (월) 오전 9:10, {AL}님이 작성:",
        "From: Al Wu [mailto:al@example.org]\nSent: Monday\nTo: Pat\nSubject: Lamp",
        f"________________\nFrom: {AL}\nDate: Monday, 4 May 2026 at 09:10\nSubject: Lamp",
        f"*From:* {AL}\n*Sent:* 4 May 2026 09:10\n*To:* Pat",
        f"De\xa0: {AL}\nEnvoyé\xa0: lundi 4 mai 2026 09:10\nÀ\xa0: Pat\nObjet\xa0: Lampe",
        "Van: Al Wu\nVerzonden: maandag 4 mei 2026 09:10\nAan: Pat\nOnderwerp: Lamp",
        "-----Oprindelig meddelelse-----\nFra: Al Wu\nSendt: 4. maj 2026 09:10\nEmne: Lampe",
        f"---- Forwarded Message ----\nDate: | 4 May\nFrom: | {AL}",
        f"发件人：{AL}\n发送时间：2026年5月4日 9:10\n主题：灯",
        '-------- Forwarded Message --------\nSubject: Lamp\nDate: 4 May\nFrom: "Al Wu" <a@b.org>',
    ],
)
def test_an_earlier_message_and_its_sender_as_mail_programs_write_them(opening, mark):
    earlier = f"{opening}\n\n{mark}Try a bulb.\n{mark}\n{mark}It will work."
    assert found(f"It did not.\n\n{earlier}", "quoted") == [("Al Wu", earlier)]


@pytest.mark.parametrize(
    "opening",
    [
        "On 04/05/2026 09:10, Al Wu wrote:",
        "On Monday, Al Wu wrote:",
        "Al Wu schrieb am 04.05.2026 um 09:10:",
        f"Quoting {AL}:",
    ],
)
def test_an_attribution_with_fewer_signs_needs_marked_lines(opening):
    assert found(f"No.\n\n{opening}\n> Try it.", "quoted") == [("Al Wu", f"{opening}\n> Try it.")]
    assert found(f"No.\n\n{opening}\nTry it.", "quoted") == []


def outlook(name, earlier):
    return f"From: {name}\nSent: 4 May 2026 09:10\nSubject: Lamp\n\n{name} here.\n\n{earlier}"


def marked(text):
    return "\n".join(f"> {line}".strip() for line in text.strip().split("\n"))


def gmail(name, earlier):
    body = marked(f"{name} here.\n\n{earlier}")
    return f"On Mon, May 4, 2026 at 9:10 AM {name} <a@example.org> wrote:\n\n{body}"


def apple(name, earlier):
    return marked(f"On 4 May 2026, at 09:10, {name} <a@b.org> wrote:\n\n{name} here.\n\n{earlier}")


@pytest.mark.parametrize("second", [outlook, gmail, apple])
@pytest.mark.parametrize("first", [outlook, gmail, apple])
def test_each_message_of_a_thread_is_a_chunk(first, second):
    text = "No luck.\n\n" + first("Ann", second("Bob", first("Cat", second("Dan", ""))))
    messages = found(text, "quoted")
    assert [sender for sender, _ in messages] == ["Ann", "Bob", "Cat", "Dan"]
    assert all(it.count("here.") == 1 and f"{sender} here." in it for sender, it in messages)


def test_replies_between_quotes_keep_their_senders():
    text = "Ann wrote:\n> Bob wrote:\n> > It is\n> on.\n> Is it?\nYes.\n> Sure?\nQuite."
    assert found(f"{text}\nThe manual says:\n> Wait.", "quoted") == [
        ("Ann", "Ann wrote:"),
        ("Bob", "> Bob wrote:\n> > It is\n> on."),
        ("Ann", "> Is it?"),
        ("Ann", "> Sure?"),
        (None, "> Wait."),
    ]


def test_an_explanation_names_and_holds_each_message():
    def model(texts):
        return [0.2 + 0.5 * ("Bob here" in text) for text in texts]

    text = "No luck. Help.\n\n" + gmail("Ann", outlook("Bob", ""))
    e = cw.explain(model, text)
    assert [(it.speaker, it.value != 0) for it in e.chunks[2:]] == [("Ann", False), ("Bob", True)]
    assert "quoted from Bob" in e.to_html()
    held = cw.explain(model, text, hold=["quoted"])
    assert [chunk.text for chunk in held.chunks] == ["No luck.", "Help."]


@pytest.mark.parametrize(
    "signature",
    [
        "--\nPat Doe\npat@example.org",
        "Kind regards,\nPat van der Berg\nHead of Sales, Acme Ltd.",
        "Best, Pat",
        "Kind regards Pat",
        "Med venlig hilsen\nPat",
        "Sent from my iPhone",
        "Get Outlook for iOS",
        "Envoyé de mon iPhone",
    ],
)
@pytest.mark.parametrize("form", ["{own}\n{end}", "{own}\n{end}\n\n{old}", "{own}\n\n{old}\n{end}"])
def test_a_signature_above_or_below_a_quote(signature, form):
    text = form.format(own="It works.", old="Al wrote:\n> Try again.\n>", end=signature)
    assert found(text, "signature") == [(None, signature)]


@pytest.mark.parametrize(
    "chat",
    [
        "Customer: lamp broke\nAgent: refund sent\nCustomer: good",
        "User: Why?\nAssistant: One.\n\nTwo.\n\nThree.\n\nFour.\nUser: Go on.",
        "Ann: late\nBob: sent on Monday\nAnn: good",
        "Q: Where was it?\n\nA: At home.",
        "Ann: It broke.\nBob: Since when?\nAnn: Monday.",
        "[09:14] Ann: broke\n[09:15] Bob: noted\n[09:16] Ann: good",
    ],
)
def test_a_conversation_is_still_found(chat):
    assert "".join("".join(it for _, it in found(chat, "turn")).split()) == "".join(chat.split())
