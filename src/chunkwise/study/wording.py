"""study.toml: everything that participants read, for the study's owner to edit."""

import json
import re
from dataclasses import dataclass, fields
from pathlib import Path

from chunkwise.errors import InputError, check_choice, find_name
from chunkwise.files.source import read_toml

WORDING_FILE = "study.toml"
_MOST_CHECKS = 20
_DRAFT = '''\
# What participants read. It is plain text, and a blank line starts a paragraph.
title = "Label short texts"
question = "Which label fits this text best?"

instructions = """
You will read texts one at a time, and choose the label that fits each best.

Parts of a text may be highlighted. A computer model found those parts important. It can be \\
wrong, so use your own judgement.

Answer as quickly as you can while still being accurate. An answer cannot be changed. You may \\
pause, and go on later in the same browser.
"""

# Have this approved by whoever oversees research on people where you work.
consent = """
Taking part is voluntary, and you may stop at any time. We record your answers, how long they \\
take, and any participant id in your link. A cookie keeps your place.
"""

thanks = "Thank you. Your answers are saved."

# Whom to write to, such as an e-mail address. It is shown with the consent and with any refusal.
contact = ""

# One code for everyone, as some crowd platforms want. Left empty, each person gets their own.
completion_code = ""

# A link back to the platform, shown at the end. {code} in it stands for the person's code.
completion_url = ""

# Mixed in among the questions; whoever misses one is left out of the analysis. They cannot
# change once someone has started; the preview does not count.
'''


@dataclass(frozen=True)
class StudyTexts:
    """The contents of study.toml."""

    title: str
    question: str
    instructions: str
    consent: str
    thanks: str
    completion_code: str
    completion_url: str
    contact: str
    attention_checks: list[dict[str, str]]  # each has a text, and the answer that it asks for


def draft(labels: list[str]) -> str:
    """Return a new study's study.toml, with an attention check for each of two labels."""

    def quoted(text: str) -> str:
        # A JSON string is a TOML string too, except that TOML forbids a bare DEL.
        return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")

    checks = (
        f"[[attention_checks]]\ntext = {quoted(f'To show that you are reading, choose “{it}”.')}\n"
        f"answer = {quoted(it)}\n"
        for it in (labels[0], labels[-1])
    )
    return _DRAFT + "\n".join(checks)


def read_wording(folder: Path, labels: list[str]) -> StudyTexts:
    path, names = folder / WORDING_FILE, [field.name for field in fields(StudyTexts)]
    table = read_toml(path, "correct it")
    for name in table:
        check_choice(f"setting in {path}:", name, names)
    checks = table.pop("attention_checks", [])
    table = dict.fromkeys(("completion_code", "completion_url", "contact"), "") | table
    texts = [name for name in names if name != "attention_checks"]
    if wrong := [name for name in texts if not isinstance(table.get(name), str)]:
        raise InputError(f'{path} needs a line such as {wrong[0]} = "…", with the quotes.')
    if (url := table["completion_url"]) and not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise InputError(
            f"completion_url in {path} is no web address; give a whole one, from https:// on."
        )
    if (
        not isinstance(checks, list)
        or len(checks) > _MOST_CHECKS
        or not all(map(_is_check, checks))
    ):
        raise InputError(
            f"{path} may have up to {_MOST_CHECKS} [[attention_checks]], each with a text and an "
            "answer and nothing else; correct them."
        )
    checks = [
        {"text": each["text"], "answer": find_name("answer to a check", each["answer"], labels)}
        for each in checks
    ]
    return StudyTexts(**table, attention_checks=checks)


def _is_check(given: object) -> bool:
    if not isinstance(given, dict):
        return False
    return set(given) == {"text", "answer"} and isinstance(given["text"], str)
