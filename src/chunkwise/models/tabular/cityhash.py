"""CityHash64 in its first version (Pike and Alakuijala, 2011), by which CatBoost knows a category.

CatBoost offers no way to ask for a category's hash, and the packages of CityHash have later
versions, which give other numbers. Sums and products are modulo 2**64.
"""

from struct import unpack_from

_WORD = 2**64 - 1
_K0, _K1, _K2, _K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557
_PAIRING = 0x9DDFEA08EB382D69


def city_hash(text: bytes) -> int:
    size = len(text)
    if size == 0:
        return _K2
    if size < 4:
        ends = (text[0] + 256 * text[size // 2]) * _K2 ^ (size + 4 * text[-1]) * _K3
        return _folded(ends) * _K2 & _WORD
    if size <= 8:
        head, tail = int.from_bytes(text[:4], "little"), int.from_bytes(text[-4:], "little")
        return _paired(size + 8 * head, tail)
    if size <= 16:
        head, tail = int.from_bytes(text[:8], "little"), int.from_bytes(text[-8:], "little")
        return _paired(head, _rotated(tail + size, size)) ^ tail
    if size <= 32:
        first, second, next_to_last, last = unpack_from("<4Q", text[:16] + text[-16:])
        first, last = first * _K1, last * _K2
        low = _rotated(first - second, 43) + _rotated(last, 30) + next_to_last * _K0
        return _paired(low, first + _rotated(second ^ _K3, 20) - last + size)
    return _of_two_ends(text) if size <= 64 else _of_blocks(text)


def _of_two_ends(text: bytes) -> int:
    def digest(start: int, second: int, third: int, last: int) -> tuple[int, int]:
        total = start + second + third
        turned = _rotated(start + last, 52) + _rotated(start, 37) + _rotated(start + second, 7)
        return total + last, turned + _rotated(total, 31)

    head, tail = unpack_from("<4Q", text), unpack_from("<4Q", text, len(text) - 32)
    front = digest(head[0] + (len(text) + tail[2]) * _K0, *head[1:])
    back = digest(head[2] + tail[0], *tail[1:])
    both = _folded((front[0] + back[1]) * _K2 + (back[0] + front[1]) * _K0)
    return _folded(both * _K0 + front[1]) * _K2 & _WORD


def _of_blocks(text: bytes) -> int:
    """The last 64 bytes seed the state, and then each whole block before the end stirs it."""
    size = len(text)
    tail = unpack_from("<8Q", text, size - 64)
    y = tail[6] ^ _K1
    v, w = _stirred(tail[:4], size, y), _stirred(tail[4:], size * _K1, _K0)
    z = (tail[1] ^ _K0) + _folded(v[1]) * _K1
    x, y = _rotated(z + unpack_from("<Q", text)[0], 39) * _K1, _rotated(y, 33) * _K1
    for start in range(0, size - 64, 64):
        block = unpack_from("<8Q", text, start)
        x = _rotated(x + y + v[0] + block[2], 37) * _K1 ^ w[1]
        y = _rotated(y + v[1] + block[6], 42) * _K1 ^ v[0]
        z = _rotated(z ^ w[0], 33)
        v, w = _stirred(block[:4], v[1] * _K1, x + w[0]), _stirred(block[4:], z + w[1], y)
        x, z = z, x
    return _paired(_paired(v[0], w[0]) + _folded(y) * _K1 + z, _paired(v[1], w[1]) + x)


def _stirred(words: tuple[int, ...], low: int, high: int) -> tuple[int, int]:
    start = low + words[0]
    total = start + words[1] + words[2]
    high = _rotated(high + start + words[3], 21) + _rotated(total, 44) + start
    return (total + words[3]) & _WORD, high & _WORD


def _paired(low: int, high: int) -> int:
    return _folded((_folded((low ^ high) * _PAIRING) ^ high) * _PAIRING) * _PAIRING & _WORD


def _folded(word: int) -> int:
    word &= _WORD
    return word ^ word >> 47


def _rotated(word: int, bits: int) -> int:
    word &= _WORD
    return (word >> bits | word << 64 - bits) & _WORD
