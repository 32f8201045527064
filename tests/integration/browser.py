"""The dashboard in Chromium."""

import os
from contextlib import contextmanager

from harness import ROOT, eventually, free_port, need
from selenium import webdriver


class Dashboard:
    def __init__(self, driver):
        self.driver, self.script = driver, driver.execute_script

    def open(self, server, token=None, place=""):
        self.driver.get(f"http://127.0.0.1:{server.admin_port}/#/{place}")
        self.enter("#token", token or (server.data / "admin.token").read_text().strip())
        return self

    def go(self, place):
        self.script("location.hash = arguments[0]", f"#/{place}")
        return self.settle()

    def settle(self):
        self.script("return new Promise(done => setTimeout(done, 50))")
        return self.shows("#freshness", "As of")

    def text(self, selector="main"):
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText).join('\\n')",
            selector,
        )

    def shows(self, selector, *words):
        try:
            eventually(lambda: all(word in self.text(selector) for word in words), 30)
        except AssertionError:
            raise AssertionError(f"{selector} does not show {words}:\n{self.text('body')}") from None
        return self

    def element(self, selector):
        return eventually(lambda: self.driver.find_elements("css selector", selector))[0]

    def enter(self, selector, text):
        self.element(selector).send_keys(text + "\n")
        return self

    def act(self, title, **fields):
        """By keyboard. Returns what the dialog says afterwards."""
        self.enter(f'button[data-key="{title}"]', "")
        for name, value in fields.items():
            self.element(f"dialog [name={name}]").send_keys(value)
        self.enter("dialog [type=submit]", "")
        answer = eventually(lambda: self.text("dialog [role=status], dialog [role=alert]").strip())
        self.enter("dialog [type=button]", "")
        return answer

    def emulate(self, width, scheme):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def violations(self):
        """Of WCAG 2.2 AA, as far as axe can tell."""
        if not self.script("return Boolean(window.axe)"):
            source = (ROOT / "build/tools/node/node_modules/axe-core/axe.min.js").read_text()
            self.driver.execute_cdp_cmd("Runtime.evaluate", {"expression": source})
        tags = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]
        found = self.script("return axe.run({runOnly: arguments[0]}).then(each => each.violations)", tags)
        return [(each["id"], each["nodes"][0]["html"], each["nodes"][0]["failureSummary"]) for each in found]


@contextmanager
def open_browser(folder):
    options = webdriver.ChromeOptions()
    options.binary_location = need("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    flags = [*flags.split(), "window-size=1280,1000", f"user-data-dir={folder}/browser"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument("--" + flag)
    service = webdriver.ChromeService(
        need("chromedriver"), free_port(), env=os.environ | {"TZ": "Europe/Berlin"}
    )
    with webdriver.Chrome(options, service) as driver:
        yield Dashboard(driver)
        assert not [each for each in driver.get_log("browser") if each["source"] != "network"]
