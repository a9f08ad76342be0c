"""The stock Firefox, driven by Marionette, with the few of Playwright's calls that flows share."""

import socket
from contextlib import contextmanager

from marionette_driver import keys
from marionette_driver.marionette import Marionette

# Counts what goes wrong in a page, across reloads of its tab.
_WATCH = """for (const name of ["error", "unhandledrejection"]) addEventListener(name, (event) => {
  window.name += `${event.message ?? event.reason}\\n`;
});"""
# Marionette would scroll an element only to the edge, where a bar of the page may cover it.
_FIND = """return (async (selector, intoView) => {
  while (!document.querySelector(selector)) await new Promise((wake) => setTimeout(wake, 25));
  if (intoView) document.querySelector(selector).scrollIntoView({ block: "center" });
  return document.querySelector(selector);
})(...arguments);"""


@contextmanager
def launched(path, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Spare processes, and those for each site, take most of the time that it needs to start.
    prefs = {"dom.ipc.processPrelaunch.enabled": False, "fission.autostart": False}
    prefs["layout.frame_rate"] = 10  # with no GPU, drawing is slow
    files = {"workspace": str(folder), "gecko_log": str(folder / "gecko.log")}
    driver = Marionette(port=port, bin=path, headless=True, prefs=prefs, **files)
    driver.instance.profile.restore = False  # it would be tried too late, as Python exits
    try:
        driver.start_session({"strictFileInteractability": False, "timeouts": {"script": 90_000}})
        driver.set_window_rect(width=1280, height=900)
        yield Firefox(driver)
    finally:
        driver.cleanup()


class Firefox:
    def __init__(self, driver):
        self._driver = driver

    @contextmanager
    def tab(self):
        """Yield the one tab, emptied. At the end, no script may have failed."""
        try:
            yield self
            assert not self.evaluate("window.name")
        finally:
            self._run("Storage.prototype.setItem = () => {}; sessionStorage.clear(); name = '';")
            self._driver.navigate("about:blank")

    def goto(self, url):
        self._driver.navigate(url)
        self._run(_WATCH)

    def reload(self):
        self._driver.refresh()
        self._run(_WATCH)

    def evaluate(self, expression, argument=None):
        """A function is called with the argument, and a promise is awaited."""
        script = f"const it = {expression}; return it instanceof Function ? it(arguments[0]) : it;"
        return self._run(script, argument)

    def click(self, selector):
        self._find(selector, into_view=True).click()

    def fill(self, selector, text):
        (box := self._find(selector)).clear()
        box.send_keys(text)

    def press(self, selector, key):
        self._find(selector).send_keys(getattr(keys.Keys, key.upper()))

    def select_option(self, selector, index):
        self.click(f"{selector} option:nth-child({index + 1})")

    def set_input_files(self, selector, path):
        self._find(selector).send_keys(str(path))

    def input_value(self, selector):
        return self._find(selector).get_property("value")

    def inner_html(self, selector):
        return self._find(selector).get_property("innerHTML")

    def _find(self, selector, into_view=False):
        return self._run(_FIND, selector, into_view)

    def _run(self, script, *arguments):
        return self._driver.execute_script(script, arguments, sandbox=None)
