"""The few closed classes of words that splitting goes by, in lower case."""


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Words that are capitalised only because a sentence begins with them, by language.
_OPENERS = {
    "en": """a after again all also although an and another any anyway as at because before both
        but by can could did do does each even every everybody everyone everything for from had has
        have he her here his how however i if in is it its just later let maybe meanwhile most my
        neither never no nobody none not nothing now on once only or otherwise our overall please
        she should since so some somebody someone something still thank thanks that the their then
        there these they this those though to today unfortunately until was we were what when where
        which while who why with would yes yesterday yet you your""",
    "de": """aber alle alles als am auch auf bei bitte da danach dann das der die diese dieser
        dieses doch ein eine er es für hier ich ihr im in jetzt kein keine leider man mein meine
        mit nach nicht niemand nur sie so und warum was wenn wer wie wir""",
    "fr": """alors ce cela cette elle elles en il ils je la le les mais merci nous on puis un une
        vous personne pourquoi""",
    "es": """después el ella ellos en es esta este esto gracias la las los me nadie no pero se un
        una por qué""",
}
OPENERS = {language: _set(words) for language, words in _OPENERS.items()}

# No sentence or line that was meant to end does so on one of these.
JOINERS = _set(
    """a an and are as at because between but by for from had has have if into its my nor of or our
    than that the their to was were whether which whose with your & der dem den und oder für von zum
    zur le les des du et el los las del y"""
)

# Abbreviations that always lead on to another word.
LEADING = _set(
    """mr mrs ms mx messrs mme mlle dr dra prof rev sra srta hr frau capt sgt lt gen sen rep gov e.g
    i.e eg ie cf viz vs v z.b d.h bzw vgl ca"""
)

# A capital letter after one of these is a label, and not someone's initial.
LETTERED = _set(
    """annex appendix block building category class clause exhibit factor figure flat gate grade
    group hep hepatitis influenza item level medicare model option panel part phase plan platform
    point protein room row schedule section series side size stage step strep table terminal tier
    type unit version vit vitamin ward wing zone station anlage anhang klasse gruppe typ gleis
    vitamine vitamina"""
)

# What a chat calls those who speak in it, where it does not use their names.
ROLES = _set(
    """advisor adviser agent ai assistant bot buyer caller chatbot client clinician customer doctor
    guest host human interviewee interviewer me moderator nurse operator patient rep representative
    seller speaker supervisor support system therapist user visitor you q a kunde kundin berater
    cliente agente conseiller 客户 客服 用户 顧客"""
)

MAIL_HEADERS = _set("from to cc bcc sent date subject reply-to von an gesendet betreff de à objet")
# Labels that recur in records and reports without being anyone's name.
FIELDS = MAIL_HEADERS | _set(
    """actual address age allergies amount answer assessment bp comment comments cons description
    diagnosis dose email error example expected exam history id info item location medication name
    note notes objective phone plan price priority pros qty quantity question rating reason result
    status step subjective summary tel time title total type update warning"""
)
