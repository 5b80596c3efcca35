"""Checks that several tests make in a browser."""

from playwright.sync_api import expect

WIDTHS = (390, 820, 1280)
A4_PX = 680
"""The width of an A4 page inside margins of 15 mm."""
_CUT_OFF = """() => [...document.body.querySelectorAll("*")].filter((element) => {
  const box = element.getBoundingClientRect();
  if (!element.checkVisibility() || !box.width || element.closest(".leaflet-pane")) return false;
  const spills = element.matches("td, th, button") && element.scrollWidth > element.clientWidth + 1;
  return spills || box.left < -1 || box.right > document.documentElement.clientWidth + 1;
}).map((element) => element.outerHTML.slice(0, 80))"""


def cut_off(page):
    """Return the elements that reach past the page's sides, or whose text leaves its box."""
    return page.evaluate(_CUT_OFF)


def cut_off_anywhere(page):
    """Return what is cut off at each width, and in print."""
    found = {}
    for media, width in (*(("screen", width) for width in WIDTHS), ("print", A4_PX)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 900})
        found[media, width] = cut_off(page)
    return {size: elements for size, elements in found.items() if elements}


def wait_for_slide(page, name=None):
    if name:
        expect(page.locator("#title")).to_have_text(name)
    expect(page.locator("#point")).to_be_enabled()


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


class ChromiumTab:
    """A page of Playwright's, with the methods of `FirefoxTab`."""

    def __init__(self, context, errors):
        self._page = page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        self.goto, self.reload, self._session = (
            page.goto,
            page.reload,
            context.new_cdp_session(page),
        )
        self.bring_to_front, self.close = page.bring_to_front, page.close
        self.screenshot = page.screenshot

    def evaluate(self, expression):
        """This is several times quicker than Playwright's own."""
        found = self._session.send(
            "Runtime.evaluate", {"expression": expression, "returnByValue": True}
        )
        assert "exceptionDetails" not in found, found
        return found["result"].get("value")

    def press(self, *keys):
        for key in keys:
            self._page.keyboard.press(key)

    def click(self, x, y, times=1):
        self._page.mouse.click(x, y, click_count=times)

    def download(self, start):
        with self._page.expect_download() as download:
            start()
        return download.value.path()
