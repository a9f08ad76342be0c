"""Language codes. sentencex reads any code it does not know as English, so we check them."""

from chunkwise.errors import InputError, brief, folded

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

# Those of ``language_factory`` in sentencex 1.0.32, which has no way to list them.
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


def language_note(language: object) -> str | None:
    """Return a note if the language's sentences are found by the rules of another."""
    code = language_code(language)
    if code in _WITH_RULES.split():
        return None
    return (
        f"The sentence splitter has no rules for {_NAMES[code][0]} and uses another language's, "
        "so some sentences may end in the wrong place, as after an abbreviation."
    )
