"""What the splitter knows of languages: their codes, and a few closed classes of words.

sentencex treats a code that it does not know as English, so codes are checked here. The word lists
are in lower case.
"""

from chunkwise.errors import InputError, brief, folded
from chunkwise.notes import Note

# Each code is followed by the language's names in English.
_ISO_639_1 = """
aa:Afar ab:Abkhaz:Abkhazian ae:Avestan af:Afrikaans ak:Akan am:Amharic an:Aragonese ar:Arabic
as:Assamese av:Avar ay:Aymara az:Azerbaijani ba:Bashkir be:Belarusian bg:Bulgarian bi:Bislama
bm:Bambara bn:Bengali:Bangla bo:Tibetan br:Breton bs:Bosnian ca:Catalan ce:Chechen ch:Chamorro
co:Corsican cr:Cree cs:Czech cu:Church_Slavonic cv:Chuvash cy:Welsh da:Danish de:German dv:Dhivehi
dz:Dzongkha ee:Ewe el:Greek en:English eo:Esperanto es:Spanish et:Estonian eu:Basque
fa:Persian:Farsi ff:Fula fi:Finnish fj:Fijian fo:Faroese fr:French fy:Frisian ga:Irish
gd:Scottish_Gaelic gl:Galician gn:Guarani gu:Gujarati gv:Manx ha:Hausa he:Hebrew hi:Hindi
ho:Hiri_Motu hr:Croatian ht:Haitian_Creole hu:Hungarian hy:Armenian hz:Herero ia:Interlingua
id:Indonesian ie:Interlingue ig:Igbo ii:Nuosu ik:Inupiaq io:Ido is:Icelandic it:Italian
iu:Inuktitut ja:Japanese jv:Javanese ka:Georgian kg:Kongo ki:Kikuyu kj:Kwanyama kk:Kazakh
kl:Greenlandic km:Khmer kn:Kannada ko:Korean kr:Kanuri ks:Kashmiri ku:Kurdish kv:Komi kw:Cornish
ky:Kyrgyz la:Latin lb:Luxembourgish lg:Ganda li:Limburgish ln:Lingala lo:Lao lt:Lithuanian
lu:Luba-Katanga lv:Latvian mg:Malagasy mh:Marshallese mi:Maori mk:Macedonian ml:Malayalam
mn:Mongolian mr:Marathi ms:Malay mt:Maltese my:Burmese na:Nauruan nb:Bokmål nd:North_Ndebele
ne:Nepali ng:Ndonga nl:Dutch nn:Nynorsk no:Norwegian nr:South_Ndebele nv:Navajo ny:Chichewa
oc:Occitan oj:Ojibwe om:Oromo or:Odia os:Ossetian pa:Punjabi pi:Pali pl:Polish ps:Pashto
pt:Portuguese qu:Quechua rm:Romansh rn:Kirundi ro:Romanian ru:Russian rw:Kinyarwanda sa:Sanskrit
sc:Sardinian sd:Sindhi se:Northern_Sami sg:Sango si:Sinhala sk:Slovak sl:Slovenian:Slovene
sm:Samoan sn:Shona so:Somali sq:Albanian sr:Serbian ss:Swati st:Sotho su:Sundanese sv:Swedish
sw:Swahili ta:Tamil te:Telugu tg:Tajik th:Thai ti:Tigrinya tk:Turkmen tl:Tagalog tn:Tswana
to:Tongan tr:Turkish ts:Tsonga tt:Tatar tw:Twi ty:Tahitian ug:Uyghur uk:Ukrainian ur:Urdu uz:Uzbek
ve:Venda vi:Vietnamese vo:Volapük wa:Walloon wo:Wolof xh:Xhosa yi:Yiddish yo:Yoruba za:Zhuang
zh:Chinese:Mandarin zu:Zulu
"""
_NAMES = {entry[:2]: entry[3:].replace("_", " ").split(":") for entry in _ISO_639_1.split()}
_CODES = {folded(name): code for code, names in _NAMES.items() for name in names}

# The languages of ``language_factory`` in sentencex 1.0.32, which has no way to list them.
_WITH_RULES = """
am ar bg bn ca da de el en es fi fr gu hi hy it ja kk kn ml mr my nl pa pl pt ru sk ta te uk
"""


def language_code(language: object) -> str:
    """Return the two-letter code of a name, or of a tag such as ``pt-BR`` or ``zh_Hant``."""
    given = str(language)
    code = _CODES.get(folded(given), given.lower().replace("_", "-").partition("-")[0])
    if code not in _NAMES:
        raise InputError(
            f"Unknown language {brief(language)}; give its name in English, or a two-letter "
            "ISO 639-1 code such as en, de or zh."
        )
    return code


def language_note(language: object) -> Note | None:
    """Return a note if the language's sentences are found by the rules of another."""
    code = language_code(language)
    if code in _WITH_RULES.split():
        return None
    return Note(
        "no-sentence-rules",
        f"The sentence splitter has no rules for {_NAMES[code][0]} and uses another language's, "
        "so some sentences may end in the wrong place, as after an abbreviation.",
    )


def _word_set(words: str) -> frozenset[str]:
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
SENTENCE_OPENERS = {language: _word_set(words) for language, words in _OPENERS.items()}

# A line that ends with one of these was wrapped: the sentence goes on.
CONNECTIVES = _word_set(
    """a an and are as at because between but by for from had has have if into its my nor of or our
    than that the their to was were whether which whose with your & der dem den und oder für von zum
    zur le les des du et el los las del y"""
)

# Abbreviations that always lead on to another word.
LEADING_ABBREVIATIONS = _word_set(
    """mr mrs ms mx messrs mme mlle dr dra prof rev sra srta hr frau capt sgt lt gen sen rep gov e.g
    i.e eg ie cf viz vs v z.b d.h bzw vgl ca"""
)

# A capital letter after one of these is a label, and not someone's initial.
LETTERED_NOUNS = _word_set(
    """annex appendix block building category class clause exhibit factor figure flat gate grade
    group hep hepatitis influenza item level medicare model option panel part phase plan platform
    point protein room row schedule section series side size stage step strep table terminal tier
    type unit version vit vitamin ward wing zone station anlage anhang klasse gruppe typ gleis
    vitamine vitamina"""
)

# What a chat log calls its speakers when it does not use their names.
ROLES = _word_set(
    """advisor adviser agent ai assistant bot buyer caller chatbot client clinician customer doctor
    guest host human interviewee interviewer me moderator nurse operator patient rep representative
    seller speaker supervisor support system therapist user visitor you q a kunde kundin berater
    cliente agente conseiller 客户 客服 用户 顧客"""
)


def _labels(labels: str) -> frozenset[str]:
    return frozenset(label.replace("_", " ") for label in labels.split())


# The headers that mail programs write above an earlier message.
FROM_LABELS = _labels(
    """from von de da van fra från lähettäjä od feladó kimden от від από de_la מאת من 发件人 寄件者
    差出人 보낸_사람"""
)
SENT_LABELS = _labels(
    """sent gesendet envoyé enviado enviado_el enviada enviada_em inviato verzonden sendt skickat
    lähetetty wysłano wysłane odesláno elküldve küldve gönderildi gönderilme отправлено надіслано
    στάλθηκε trimis נשלח تم_الإرسال 发送时间 寄件日期 送信日時 보낸_날짜"""
)
SUBJECT_LABELS = _labels(
    """subject betreff objet sujet asunto assunto oggetto onderwerp emne ämne aihe temat předmět
    tárgy konu тема θέμα subiect נושא الموضوع 主题 主旨 件名 제목"""
)
MAIL_HEADERS = FROM_LABELS | SENT_LABELS | SUBJECT_LABELS | _labels("to cc bcc date reply-to an à")
# Labels that recur in records and reports without being anyone's name.
FIELD_LABELS = MAIL_HEADERS | _word_set(
    """action actual address age allergies amount answer assessment bp cause claim comment comments
    cons decision description diagnosis dose email error exam example expected fact finding history
    id impact info issue item location medication mitigation myth name note notes objective owner
    phone plan price priority problem pros qty quantity question rating reason recommendation
    response result risk solution source status step subjective summary tel time tip title total
    type update warn warning good bad food drinks value quality delivery verdict monday tuesday
    wednesday thursday friday saturday sunday morning afternoon evening today yesterday"""
)
