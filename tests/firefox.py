"""The stock Firefox, driven by Marionette, with the few of Playwright's calls that flows share."""

import socket
from contextlib import contextmanager

from marionette_driver import By, Wait, keys
from marionette_driver.marionette import Marionette

# Counts what goes wrong in a page, across reloads of its tab.
_WATCH = """for (const name of ["error", "unhandledrejection"]) addEventListener(name, (event) => {
  window.name += `${event.message ?? event.reason}\\n`;
});"""


@contextmanager
def launched(path, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Spare processes, and those for each site, take most of the time that it needs to start.
    prefs = {"dom.ipc.processPrelaunch.enabled": False, "fission.autostart": False}
    files = {"workspace": str(folder), "gecko_log": str(folder / "gecko.log")}
    driver = Marionette(port=port, bin=path, headless=True, prefs=prefs, **files)
    driver.instance.profile.restore = False  # it would be tried too late, as Python exits
    try:
        driver.start_session({"strictFileInteractability": False})
        driver.set_window_rect(width=1280, height=900)
        yield Firefox(driver)
    finally:
        driver.cleanup()


class Firefox:
    def __init__(self, driver):
        self._driver = driver

    @contextmanager
    def tab(self):
        """Yield a new tab. At the end, no script may have failed."""
        driver = self._driver
        home = driver.current_window_handle
        driver.switch_to_window(driver.open("tab", focus=True)["handle"])
        try:
            yield self
            assert not self.evaluate("window.name")
        finally:
            driver.close()
            driver.switch_to_window(home)

    def goto(self, url):
        self._driver.navigate(url)
        self._run(_WATCH)

    def reload(self):
        self._driver.refresh()
        self._run(_WATCH)

    def evaluate(self, expression):
        return self._run(f"return {expression};")

    def wait_for_function(self, function, arg=None):
        is_so = f"return ({function})(arguments[0]);"
        Wait(self._driver, 30, 0.05).until(lambda _: self._run(is_so, arg), message=repr(arg))

    def click(self, selector):
        # Marionette would scroll it only to the edge, where a bar of the page may cover it.
        self._run("arguments[0].scrollIntoView({ block: 'center' });", it := self._find(selector))
        it.click()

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

    def _find(self, selector):
        self.wait_for_function("it => document.querySelector(it) !== null", selector)
        return self._driver.find_element(By.CSS_SELECTOR, selector)

    def _run(self, script, *arguments):
        return self._driver.execute_script(script, arguments, sandbox=None)
