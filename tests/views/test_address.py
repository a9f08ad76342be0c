"""address.js, from a file and in a notebook's frames."""

from html import escape

import pytest

from chunkwise.views.html import script_named

PAGE = f"""<a href="#doc=linked">A link</a><script>{script_named("address.js")[0]}
const moves = [], place = keepPlace(["doc"], (now) => moves.push(now));</script>"""


def test_only_linked_names_reach_the_address_and_all_outlive_reload_and_back(open_page):
    page = open_page(PAGE)
    page.evaluate("place.go({ doc: 'a&b', words: 'Ann' }), place.amend({ words: 'Ann Lee' })")
    page.evaluate("place.go({ doc: 0, words: '' })")
    assert page.evaluate("[location.hash, place.now]") == ["#doc=0", {"doc": "0"}]
    page.go_back()
    page.reload()
    first = {"doc": "a&b", "words": "Ann Lee"}
    assert page.evaluate("[location.hash, place.now]") == ["#doc=a%26b", first]
    page.click("a")
    assert page.evaluate("moves") == [{"doc": "linked"}]


@pytest.mark.parametrize("sandbox", ['sandbox="allow-scripts"', ""])
def test_a_frame_keeps_its_place_and_leaves_its_host_alone(open_page, sandbox):
    page = open_page(f'<iframe {sandbox} srcdoc="{escape(PAGE)}"></iframe>')
    frame, before = page.frames[1], page.evaluate("[history.length, location.href]")
    assert frame.evaluate("place.go({ words: 'Ann' }), place.now") == {"words": "Ann"}
    frame.click("a")
    assert frame.evaluate("moves") == [{"doc": "linked"}]
    assert frame.evaluate("tabStorage.set('a', 1), tabStorage.get('a')") == (None if sandbox else 1)
    assert page.evaluate("[history.length, location.href]") == before
