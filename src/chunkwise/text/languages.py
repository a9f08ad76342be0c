"""Language codes. sentencex reads any code it does not know as English, so we check them."""

from chunkwise.errors import InputError, brief

_ISO_639_1 = """
aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu cv cy da de dv
dz ee el en eo es et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy hz ia id ie
ig ii ik io is it iu ja jv ka kg ki kj kk kl km kn ko kr ks ku kv kw ky la lb lg li ln lo lt lu lv
mg mh mi mk ml mn mr ms mt my na nb nd ne ng nl nn no nr nv ny oc oj om or os pa pi pl ps pt qu rm
rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta te tg th ti tk tl tn to tr ts
tt tw ty ug uk ur uz ve vi vo wa wo xh yi yo za zh zu
"""
_CODES = frozenset(_ISO_639_1.split())


def language_code(language: object) -> str:
    """Return the two-letter code of a tag such as ``de``, ``pt-BR`` or ``zh_Hant``."""
    code = str(language).lower().replace("_", "-").partition("-")[0]
    if code not in _CODES:
        raise InputError(
            f"Unknown language {brief(language)}; give a two-letter ISO 639-1 code such as "
            "en, de or zh."
        )
    return code
