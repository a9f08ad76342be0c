"""The default rule for whether a statement is still made. The pairs are model-labelled."""

import pytest

from chunkwise.models.restating import still_made

TALL = "The tower is 330 metres tall."
SAME = [
    (TALL, "It opened in 1889. The tower stands 330 m tall, antennas included."),
    (TALL, "The tower opened in 1889. It is 330 meters high [2]."),
    (TALL, "According to the provided context, the tower is **330 metres** tall."),
    ("Paris is the capital of France.", "The capital of France is Paris."),
    ("Shakespeare wrote Hamlet.", "Hamlet was written by Shakespeare."),
    ("Ann and Bo won the cup.", "Bo and Ann won the cup."),
    ("The fee is $1,200.00.", "The fee is 1200 dollars."),
    ("She has twenty-five cats.", "She has 25 cats."),
    ("It opened on 3 May 1990.", "It opened on May 3rd, 1990."),
    ("The shop isn't open on Mondays.", "On Mondays the shop is not open."),
    ("The shop is open on Monday.", "The shop is open on Monday, but not on Sunday."),
    ("Yes, refunds take five days.", "Refunds take 5 days."),
    ("You need flour and sugar.", "You need:\n- flour\n- sugar"),
    ("2. Stir the soup.", "1. Stir the soup.\n2. Serve it."),
    ("Paris.", "The capital is Paris."),
    (
        "The old stone bridge crosses the river near the mill.",
        "The stone bridge crosses the river near the mill.",
    ),
    ("Der Laden ist geöffnet.", "Ja. Der Laden ist heute geöffnet."),
    ("北京是首都。", "北京是中国的首都。"),
    ("---", "a\n---\nb"),
]
CHANGED = [
    (TALL, ""),
    (TALL, "The tower is 300 metres tall."),
    (TALL, "The tower is 3300 metres tall."),
    (TALL, "The tower is 330 feet tall."),
    (TALL, "The tower is not 330 metres tall."),
    (TALL, "The context does not say whether the tower is 330 metres tall."),
    (TALL, "Is the tower 330 metres tall?"),
    (TALL, "The tower is tall. The bridge is 330 metres long."),
    ("It was -5 degrees.", "It was 5 degrees."),
    ("The dose is 2.5 mg.", "The dose is 25 mg."),
    ("Take vitamin D daily.", "Take vitamin A daily."),
    ("Ann Williams won.", "Ann William won."),
    ("Ann beat Bo.", "Bo beat Ann."),
    ("Ann beat Bo.", "Ann was beaten by Bo."),
    ("Sales rose from 10 to 20.", "Sales rose from 20 to 10."),
    ("Ann won in 1995.", "Ann won in 1990 and Bo in 1995."),
    ("It is in Paris.", "It is in Lyon, not Paris."),
    ("The shop is not open on Monday.", "The shop is open on Monday."),
    ("The shop is not open on Monday.", "The shop is open on Monday, but not on Sunday."),
    ("The shop sells bread and cheese.", "The shop sells bread."),
    ("It was moved to Thursday.", "It was moved from Thursday."),
    ("The office is in Virginia.", "The office is in West Virginia."),
    ("The fund holds 5 stocks.", "The fund holds 5 hundred stocks."),
    ("The test passed on Linux.", "The test failed to pass on Linux."),
    ("The drug causes sleep.", "The drug may cause sleep."),
    ("The cat chased the dog.", "The dog chased the cat."),
    ("The cat chased the dog.", "The cat was chased by the dog."),
    ("The claim was denied.", "The claim is unknown."),
    ("It fell to 4%.", "It fell by 4%."),
    ("You need a visa and a passport.", "You need a visa or a passport."),
    ("There is so much to do.", "There is not so much to do."),
    ("Oslo praised the mayor of Oslo.", "Oslo praised the new deputy mayor of old Bergen."),
    ("You will not think you are in Rome.", "You will not think you are not in Rome."),
    ("The fish is great, as is a great view.", "The fish is not great, as is a great view."),
    ("Yes.", "No."),
    ("No.", "I have no idea."),
    (
        "The main hall of the city museum was painted red last spring.",
        "The main hall of the city museum was painted blue last spring.",
    ),
    (
        "Guests must leave the hotel garden before the evening bell.",
        "Guests must leave the hotel garden after the evening bell.",
    ),
    ("Der Laden ist geöffnet.", "Der Laden ist nicht geöffnet."),
    ("Er kommt.", "Er kommt nicht."),
    ("北京是首都。", "北京不是首都。"),
]


@pytest.mark.parametrize(("statement", "answer"), SAME)
def test_light_rewording_is_the_same_statement(statement, answer):
    assert still_made(statement, answer)


@pytest.mark.parametrize(("statement", "answer"), CHANGED)
def test_a_changed_fact_is_another_statement(statement, answer):
    assert not still_made(statement, answer)


def test_a_word_that_only_joins_sentences_is_no_name():
    assert still_made("Therefore, the museum is closed.", "The museum is closed.")


def test_any_text_makes_itself():
    for text in {text for pair in SAME + CHANGED for text in pair}:
        assert still_made(text, text), text
        assert still_made(text, f"Here goes.\n\n{text}\n\nThat is all."), text
