from contextlib import ExitStack, contextmanager

import pytest

DESKTOP = {"width": 1280, "height": 720}


class Chromium:
    """Lends tabs. A new one needs a new process, so one is emptied and lent again and again."""

    def __init__(self, browser):
        self._browser, self._spare = browser, None

    @contextmanager
    def tab(self, viewport=DESKTOP, listeners=(), **options):
        """Yield a blank tab. At the end, no script may have failed."""
        if self._spare and not options:
            page, self._spare = self._spare, None
            page.set_viewport_size(viewport)
        else:
            page = self._browser.new_page(viewport=viewport, **options)
        errors = []
        listeners = [("pageerror", lambda error: errors.append(error)), *listeners]
        for listener in listeners:
            page.on(*listener)
        try:
            yield page
        finally:
            for listener in listeners:
                page.remove_listener(*listener)
            if options or self._spare:
                page.context.close()
            else:
                self._spare = emptied(page)
        assert not errors


def emptied(page):
    """A page may store its work as it is left, so that is prevented first."""
    page.evaluate("() => { Storage.prototype.setItem = () => {}; sessionStorage.clear(); }")
    page.goto("about:blank")
    page.emulate_media(media="null")
    return page


@pytest.fixture(scope="session")
def chromium(browser):
    return Chromium(browser)


@pytest.fixture
def visit(chromium):
    """Opens a server's page. At the end, no script may have failed or reached another address."""
    trouble = []

    def visited(client, **options):
        url = str(client.base_url)
        listeners = [
            ("request", lambda it: url in it.url or trouble.append(it.url)),
            ("console", lambda it: "status of 4" in it.text or trouble.append(it.text)),
        ]
        page = tabs.enter_context(chromium.tab(listeners=listeners, **options))
        page.goto(url)
        return page

    with ExitStack() as tabs:
        yield visited
    assert not trouble
