"""A reader acts at random, in two tabs, while the server is slow, stops and starts again.

After every step the page must show what a plain model of the answers holds, and at the end the
results must hold it. WSIMIL_ACTIONS and WSIMIL_SEED give longer and other runs.
"""

import json
import os
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest

import wsimil
from tests.browsing import ChromiumTab
from tests.firefox import FirefoxTab
from tests.reviewing import rewrite
from wsimil.outputs.results import ResultsManifest
from wsimil.review.stored import read_reading

SLIDES = ("s01", "s02", "s03", "s05")
WITH_REGION = ("s01", "s03", "s05")
ANSWERS = ("normal", "tumor", "unsure", "cannot be judged")
UNSET = {"answer": None, "flagged": False, "note": "", "verdict": None, "region note": ""}
CORNERS = ((-90, -40), (0, -90), (90, -40), (60, 70), (-60, 70))
"""From the middle of the slide, on the screen."""
SHOWN = """now.row && {
  slide: $("title").textContent,
  answer: document.querySelector("#answers [aria-pressed=true]")?.textContent ?? null,
  flagged: $("flag").ariaPressed === "true",
  note: $("slide-note").value,
  label: $("mark-label").value,
  marks: now.slide && [...$("marks").children].map((each) => each.firstChild.textContent),
}"""
PREPARE = """void (
  document.body.style.opacity = 0, // painting would take most of the time
  addEventListener("storage", ({ key, newValue }) => { if (key === "turn") turn = newValue; })
)"""
MIDDLE = """((element) => {
  element.scrollIntoView({ block: "nearest" });
  const box = element.getBoundingClientRect();
  return [box.x + box.width / 2, box.y + box.height / 2];
})(document.querySelector(%s))"""


@dataclass
class Tab:
    """What the model knows of one tab."""

    page: object
    slide: str = ""
    label: str = "tumor"
    corners: int | None = None
    """None unless an outline is being drawn."""
    history: list = field(default_factory=list)


class Reader:
    """Each method that begins with `do_` is one step, in the browser and in the model."""

    def __init__(self, rng, *, new_page, address, server, blind):
        self.rng, self.new_page, self.address = rng, new_page, address
        self.server, self.blind = server, blind
        self.said = defaultdict(lambda: dict(UNSET))
        self.first, self.files, self.tabs, self.done = {}, [], [], []
        self.actions = 0
        """Keys, clicks and mishaps so far."""
        self.open_tab()

    # The model

    def edit(self, name, value):
        said = self.said[self.tab.slide]
        if said.get(name) != value:
            self.tab.history.append((self.tab.slide, name, said.get(name), value))
            said[name] = value

    def marks(self, slide):
        """A mark's name is a number, and its value is its label and how many points it has."""
        return {name: mark for name, mark in self.said[slide].items() if name not in UNSET and mark}

    def leave_drawing(self):
        if (self.tab.corners or 0) >= 3:
            self.edit(len(self.done), (self.tab.label, self.tab.corners))
        self.tab.corners = None

    # The browser

    def wait(self, expression):
        deadline = time.monotonic() + 30
        while not (found := self.tab.page.evaluate(expression)):
            assert time.monotonic() < deadline, (expression, self.done[-12:])
            time.sleep(0.01)
        return found

    def press(self, *keys):
        self.actions += len(keys)
        self.tab.page.press(*keys)

    def click_at(self, x, y, times):
        self.actions += 1
        self.tab.page.click(x, y, times)

    def click(self, selector, times=1):
        self.click_at(*self.tab.page.evaluate(MIDDLE % json.dumps(selector)), times)

    def key_or_click(self, key, selector):
        # The blind result moves the buttons when it comes, as it would for a real reader.
        if self.rng.random() < 0.6 or self.tab.page.evaluate("now.slide?.hidden ?? settings.blind"):
            self.press(key)
        else:
            self.click(selector, self.rng.choice((1, 2)))

    def start_server(self):
        if self.server and not self.server.server:
            self.server.start()

    def wait_for_slide(self):
        self.start_server()
        if self.tab.page.evaluate("now.doing") == "failed":
            self.click("#worklist [aria-current=true]")
        hidden = self.blind and self.tab.slide not in self.first
        self.wait(f"now.slide?.hidden === {json.dumps(hidden)}")
        return not hidden

    def click_slide(self, offset, times=1):
        self.press("f")
        x, y = self.tab.page.evaluate(MIDDLE % '"#map"')
        self.click_at(x + offset[0], y + offset[1], times)

    def open_tab(self):
        self.start_server()
        self.tabs.append(tab := Tab(self.new_page()))
        self.tab = tab
        tab.page.goto(self.address())
        if not self.server:
            self.wait("$('who').open")
            self.press(*"Ann", "Enter")
        tab.slide = self.wait("now.row?.slide_id")
        tab.page.evaluate(PREPARE)
        self.order = tab.page.evaluate("[0, 1, 2, 3].map((at) => worklist.at(at).slide_id)")

    def check_page(self):
        said, shown = self.said[self.tab.slide], self.tab.page.evaluate(SHOWN)
        expected = {name: said[name] for name in ("answer", "flagged", "note")}
        marks = self.marks(self.tab.slide).values()
        marks = [f"{'Outline' if n > 1 else 'Point'}: {label}" for label, n in marks]
        if (on_page := shown.pop("marks")) is not None:
            assert Counter(on_page) == Counter(marks), self.done[-12:]
        assert shown == expected | {"slide": self.tab.slide, "label": self.tab.label}, self.done[
            -12:
        ]

    # Steps that do not wait for the slide

    def do_answer(self):
        at = self.rng.randrange(len(ANSWERS))
        self.key_or_click(str(at + 1), f"#answers :nth-child({at + 1})")
        self.first.setdefault(self.tab.slide, ANSWERS[at])
        self.edit("answer", ANSWERS[at])

    def do_flag(self):
        self.key_or_click("g", "#flag")
        self.edit("flagged", not self.said[self.tab.slide]["flagged"])

    def do_note(self, key="c", name="note"):
        text = "".join(self.rng.choices("uuarwgjld12", k=2))
        self.press(key, *text, "Escape")
        self.edit(name, self.said[self.tab.slide][name] + text)

    def do_step(self):
        key, by = self.rng.choice((("j", 1), ("k", -1)))
        self.press(key)
        self.leave_drawing()
        if 0 <= (at := self.order.index(self.tab.slide) + by) < len(SLIDES):
            self.tab.slide = self.order[at]

    def do_undo(self):
        if self.tab.corners is None:
            self.key_or_click("u", "#undo")
        else:
            self.click("#undo")
        if self.tab.corners is not None:
            self.tab.corners = max(0, self.tab.corners - 1)
        elif self.tab.history:
            slide, name, before, after = self.tab.history.pop()
            if self.said[slide].get(name) == after:
                del self.said[slide][name]  # a mark that comes back is listed last
                self.said[slide][name], self.tab.slide = before, slide

    def do_type_in_a_list(self):
        key, self.tab.label = self.rng.choice((("Home", "tumor"), ("End", "artefact")))
        self.tab.page.evaluate("$('mark-label').focus()")
        self.press(self.rng.choice("urw1"), key, "Escape")

    # Steps on the slide

    def do_judge(self):
        if self.wait_for_slide() and self.tab.slide in WITH_REGION:
            verdict = self.rng.choice(("right", "wrong", "artefact"))
            self.press("n")
            self.key_or_click(verdict[0], f"[data-with={verdict}]")
            self.edit(
                "verdict", None if self.said[self.tab.slide]["verdict"] == verdict else verdict
            )

    def do_note_on_region(self):
        if self.wait_for_slide() and self.tab.slide in WITH_REGION:
            self.press("n")
            self.do_note("e", "region note")

    def do_point(self):
        self.wait_for_slide()
        self.press("t")
        self.leave_drawing()
        self.click_slide(self.rng.choice(CORNERS))
        self.edit(-len(self.done), (self.tab.label, 1))

    def do_corners(self):
        self.wait_for_slide()
        if self.tab.corners is None:
            self.key_or_click("d", "#outline")
            self.tab.corners = 0
        for corner in CORNERS[self.tab.corners :][: self.rng.choice((1, 3))]:
            self.click_slide(corner)
            self.tab.corners += 1

    def do_end_outline(self):
        if self.tab.corners is None or self.tab.corners < 3 or self.rng.random() < 0.2:
            self.press("Escape")
            self.tab.corners = None
        elif self.rng.random() < 0.5:
            self.click_slide(CORNERS[0])
        else:
            self.key_or_click("Enter", "#pen-finish")
        self.leave_drawing()

    def do_remove(self):
        self.wait_for_slide()
        if marks := self.marks(self.tab.slide):
            self.click("#marks [data-do=remove]", self.rng.choice((1, 2)))
            self.edit(next(iter(marks)), None)

    # Mishaps

    def do_reload(self):
        self.start_server()
        if self.server:  # the page finds the new token, or else the reader opens the new link
            self.tab.page.evaluate("void source.reconnect()")
            self.wait(f"location.href.startsWith({json.dumps(self.address())})")
        self.tab.page.reload()
        self.leave_drawing()
        self.tab.history.clear()
        self.wait("now.row")
        self.tab.page.evaluate(PREPARE)

    def do_other_tab(self):
        if len(self.tabs) == 1:
            self.open_tab()
            return
        # Events between tabs keep their order, so all have come once this one has.
        self.tab.page.evaluate(f"localStorage.setItem('turn', {len(self.done)})")
        self.tab = next(tab for tab in self.tabs if tab is not self.tab)
        self.tab.page.bring_to_front()
        self.wait(f"window.turn == {len(self.done)}")

    def do_disturb(self):
        if not self.server:
            self.leave_drawing()
            self.files.append(self.tab.page.download(lambda: self.click("#send")))
        elif self.rng.random() < 0.4:
            self.server.stop()
        else:
            self.server.delay = self.rng.choice((0, 0, 0, 0.1))

    def finish(self):
        for _ in range(2):
            self.done.append("finish")
            self.do_other_tab()
            self.press("Escape")
        if self.server:
            self.start_server()
            self.wait("$('saved').textContent === 'Saved' && !log.all().length")
        else:
            self.files.append(self.tab.page.download(lambda: self.click("#send")))
            self.wait("$('saved').textContent.startsWith('Downloaded')")


WEIGHTS = {
    "answer": 14, "flag": 7, "note": 6, "step": 10, "undo": 12, "type_in_a_list": 4, "judge": 8,
    "note_on_region": 3, "point": 3, "corners": 6, "end_outline": 6, "remove": 4, "reload": 1,
    "other_tab": 5, "disturb": 3,
}  # fmt: skip


@pytest.fixture
def new_page(request, browser):
    """A function that opens a tab in the browser that the test names. No script may fail."""
    if request.param == "chromium":
        context, errors = browser.new_context(viewport={"width": 1200, "height": 700}), []
        yield lambda: ChromiumTab(context, errors)
        context.close()
    else:
        firefox, tabs = request.getfixturevalue("firefox"), []
        errors = firefox.errors
        yield lambda: tabs.append(FirefoxTab(firefox, 1200, 700)) or tabs[-1]
        for tab in tabs:
            tab.close()
    assert not errors


@pytest.mark.parametrize(
    ("new_page", "kind", "blind", "actions"),
    [
        ("chromium", "view", False, 1000),
        ("chromium", "pack", True, 150),
        ("firefox", "view", True, 50),
        ("firefox", "pack", False, 50),
    ],
    indirect=["new_page"],
)
def test_no_answer_is_lost_or_changed(new_page, kind, blind, actions, released, served, tmp_path):
    rewrite(
        released, slides=[r for r in ResultsManifest.read(released).slides if r.slide_id in SLIDES]
    )
    rng = random.Random(f"{kind} {blind} {os.environ.get('WSIMIL_SEED', 0)}")
    server = served(released, reader="Ann", blind=blind) if kind == "view" else None
    packed = server or wsimil.pack(released, out=tmp_path / "p.html", blind=blind).path.as_uri()
    reader = Reader(
        rng,
        new_page=new_page,
        address=lambda: server.link if server else packed,
        server=server,
        blind=blind,
    )
    while reader.actions < int(os.environ.get("WSIMIL_ACTIONS", actions)):
        (name,) = rng.choices(list(WEIGHTS), list(WEIGHTS.values()))
        reader.done.append(name)
        reader.actions += name in ("reload", "other_tab", "disturb")
        getattr(reader, f"do_{name}")()
        reader.check_page()
    reader.finish()

    assert not wsimil.verdicts(released, *rng.sample(reader.files, len(reader.files))).failed
    for slide in SLIDES:
        reading = read_reading(released / slide, "Ann")
        region = next(iter(reading.regions.values()), None)
        assert {name: reader.said[slide][name] for name in UNSET} == {
            "answer": reading.final,
            "flagged": bool(reading.flagged and reading.flagged.value),
            "note": reading.note.value if reading.note else "",
            "verdict": region and region.verdict,
            "region note": region.note if region else "",
        }
        drawn = Counter((each.label, len(each.points)) for each in reading.drawn.values())
        assert drawn == Counter(reader.marks(slide).values())
        assert reading.blind == (reader.first.get(slide) if blind else None)
