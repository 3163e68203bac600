"""Headless browsers without network access, and a page object for user input."""

import os
import shutil
import time

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException, TimeoutException
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.pointer_input import PointerInput
from selenium.webdriver.support.wait import WebDriverWait

PROGRAMS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}
DESKTOP, PHONE = (1280, 800), (390, 780)
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Added to geckodriver's defaults, which disable updates and telemetry.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
}
# Longer than the page's double-click interval.
CLICK_INTERVAL_SECONDS = 0.55


def is_installed(name):
    return all(map(shutil.which, PROGRAMS[name]))


def start_browser(name):
    # Given the driver's path, Selenium does not start the manager that downloads and reports.
    os.environ.update(SE_OFFLINE="true", SE_AVOID_STATS="true")
    program, driver = map(shutil.which, PROGRAMS[name])
    options = webdriver.ChromeOptions() if name == "chromium" else webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    if name == "chromium":
        for flag in [*CHROMIUM_FLAGS, *["--no-sandbox"] * (os.geteuid() == 0)]:
            options.add_argument(flag)
        return webdriver.Chrome(options, webdriver.ChromeService(driver))
    options.add_argument("-headless")
    for preference in FIREFOX_PREFERENCES.items():
        options.set_preference(*preference)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


class Page:
    def __init__(self, browser):
        self.browser, self.errors, self._last_click = browser, [], (None, 0)
        browser.script.add_javascript_error_handler(lambda error: self.errors.append(error.text))

    def resize(self, size):
        viewport = dict(zip(("width", "height"), size, strict=True))
        window = self.browser.current_window_handle
        self.browser.browsing_context.set_viewport(context=window, viewport=viewport)

    def open(self, address):
        self.browser.get("about:blank")
        self.browser.get(address)
        self.find_element("h1")

    def evaluate_script(self, script, *arguments):
        return self.browser.execute_script(f"return {script}", *arguments)

    def wait_until(self, condition):
        """Poll `condition`, and return its first true value."""
        wait = WebDriverWait(self.browser, 30, 0.1, [StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def get_values(self, selector, name="textContent"):
        script = "[...document.querySelectorAll(arguments[0])].map(e => e[arguments[1]])"
        return self.evaluate_script(script, selector, name)

    def wait_for_values(self, selector, expected, name="textContent"):
        """Wait for the elements of `selector` to have the `expected` texts, or other values."""
        try:
            self.wait_until(lambda: self.get_values(selector, name) == expected)
        except TimeoutException:
            actual_values = self.get_values(selector, name)
            raise AssertionError(f"{selector} has {actual_values}, and not {expected}") from None

    def find_element(self, selector, text=""):
        script = """[...document.querySelectorAll(arguments[0])].find(
            e => e.textContent.includes(arguments[1]) && e.checkVisibility())"""
        try:
            return self.wait_until(lambda: self.evaluate_script(script, selector, text))
        except TimeoutException:
            raise AssertionError(
                f"No {text!r} in {selector}: {self.get_values(selector)}"
            ) from None

    def move_pointer_to(self, selector, text="", kind="mouse"):
        """Return actions that start on the element, after any double-click interval has passed."""
        centre_script = """((e) => {
            const at = () => { const r = e.getBoundingClientRect();
                return [Math.round(r.x + r.width / 2), Math.round(r.y + r.height / 2)] };
            const isFree = () => e.contains(document.elementFromPoint(...at()));
            if (!isFree()) e.scrollIntoView({block: "center", inline: "center"});
            return isFree() && at() })(arguments[0])"""
        x, y = self.wait_until(
            lambda: self.evaluate_script(centre_script, self.find_element(selector, text))
        )
        position, click_time = self._last_click
        if position and abs(x - position[0]) + abs(y - position[1]) < 60:
            time.sleep(max(0, click_time + CLICK_INTERVAL_SECONDS - time.monotonic()))
        self._position = x, y
        actions = ActionChains(self.browser, 0, [PointerInput(kind, kind)])
        actions.w3c_actions.pointer_action.move_to_location(x, y)
        actions.w3c_actions.key_action.pause()
        return actions

    def click(self, selector, text="", *, modifier_key=None, kind="mouse"):
        actions = self.move_pointer_to(selector, text, kind)
        (
            actions.key_down(modifier_key).click().key_up(modifier_key)
            if modifier_key
            else actions.click()
        ).perform()
        self._last_click = self._position, time.monotonic()

    def double_click(self, selector, text=""):
        self.move_pointer_to(selector, text).double_click().perform()
        self._last_click = self._position, time.monotonic()

    def click_nearby(self, offset, kind):
        """Click `offset` pixels to the right of the last click, without waiting."""
        actions = ActionChains(self.browser, 0, [PointerInput(kind, kind)])
        actions.w3c_actions.pointer_action.move_to_location(
            self._position[0] + offset, self._position[1]
        )
        actions.w3c_actions.key_action.pause()
        actions.click().perform()

    def click_again(self):
        """Dispatch the second click of a double click to the element now at the last position."""
        script = """document.elementFromPoint(...arguments).dispatchEvent(new MouseEvent("click",
            {bubbles: true, detail: 2, clientX: arguments[0], clientY: arguments[1]}))"""
        self.evaluate_script(script, *self._position)

    def press_keys(self, *keys, modifier_key=None):
        actions = ActionChains(self.browser)
        if modifier_key:
            actions.key_down(modifier_key).send_keys(*keys).key_up(modifier_key).perform()
        else:
            actions.send_keys(*keys).perform()
