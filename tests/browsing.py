"""Checks that several tests make in a browser."""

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
