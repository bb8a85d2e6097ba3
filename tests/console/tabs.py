"""A browser's tab on the console, which records errors and requests to other sites."""

from playwright.sync_api import expect

TIMEOUT_MS = 30_000
SHORT_LEASES = "short_lease_stack"


class Tab:
    """A Playwright page, with short ways to use the console."""

    def __init__(self, page, origin):
        self.page = page
        self._origin = origin
        self._faults = []
        self._tolerated = []
        page.set_default_timeout(TIMEOUT_MS)
        # Chromium logs each violation of the content policy as an error.
        page.on("console", lambda message: message.type == "error" and self._faults.append(message.text))
        page.on("pageerror", lambda error: self._faults.append(f"Uncaught: {error}"))
        page.on("request", self._check_origin)

    def _check_origin(self, request):
        if not request.url.startswith(f"{self._origin}/"):
            self._faults.append(f"A request to {request.url}")

    def tolerate(self, *texts):
        """Ignore errors that contain these texts. The browser logs each request that a test makes fail."""
        self._tolerated.extend(texts)

    def faults(self):
        return [fault for fault in self._faults if not any(text in fault for text in self._tolerated)]

    def open(self, route=""):
        self.page.goto(f"/#/{route}")

    def sign_in(self, token):
        self.tolerate("401")
        self.page.get_by_label("Token", exact=True).fill(token)
        self.page.keyboard.press("Enter")

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name)

    def sees(self, text):
        expect(self.page.locator("main")).to_contain_text(text, use_inner_text=True)

    def say(self, message):
        expect(self.button("Send")).to_be_visible()
        self.page.get_by_label("Message").fill(message)
        self.page.keyboard.press("Enter")

    def slow_double_click(self, name, between):
        """Double-click a button, and call `between` after each click to wait for the reply."""
        self.button(name).hover()
        for count in (1, 2):
            self.page.mouse.down(click_count=count)
            self.page.mouse.up(click_count=count)
            between()

    @property
    def answers(self):
        return self.page.locator(".answer")

    @property
    def cards(self):
        return self.page.locator(".wait")

    def fact(self, name):
        return self.page.locator(f".page > div > .facts dt:text-is('{name}') + dd")

    @property
    def id_in_address(self):
        return self.page.evaluate("location.hash").split("?")[0].split("/")[2]
