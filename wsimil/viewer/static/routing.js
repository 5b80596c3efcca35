// Keys, clicks and taps all become commands, and the page's state alone decides what one does.
// A command that a state does not list is refused, and the reader is told why.

// While a field has the keys, the state is `typing`. Afterwards it is again what it was.
const state = () => (now.doing !== "starting" && document.activeElement.matches("textarea, select, input:not([type=range])") ? "typing" : now.doing);

const ROUTES = (() => {
  const leaving = {
    "open": (place) => go(worklist.at(place)),
    "step": (by) => go(worklist.beside(Number(by))),
    "next-open": () => go(worklist.nextOpen()),
    "download": saving.download,
    "other-reader": () => reader.change(),
  };
  const withoutSlide = {
    ...leaving,
    "answer": panel.answer,
    "flag": panel.flag,
    "note": panel.writeNote,
    "region-note": panel.writeRegionNote,
    "undo": undo,
    "show-list": worklist.toggle,
    "try-again": tryAgain,
    "escape": () => { worklist.drawer(false); document.activeElement.blur(); },
  };
  const browsing = {
    ...withoutSlide,
    "choose": panel.choose,
    "visit": panel.visit,
    "step-region": panel.stepRegion,
    "judge": panel.judge,
    "visit-tile": panel.visitTile,
    "next-tile": panel.nextTile,
    "visit-mark": panel.visitMark,
    "remove": panel.remove,
    "tool": pen.start,
    "next-map": overlay.next,
    "hide": overlay.toggle,
    "values": overlay.valuesAtCentre,
    "fit": stage.fit,
    "pan": stage.pan,
    "zoom": stage.zoom,
  };
  const afterFinishing = ([name, run]) => [name, (argument) => { if (pen.leave()) run(argument); }];
  const drawing = {
    ...browsing,
    ...Object.fromEntries(Object.entries(leaving).map(afterFinishing)),
    "tool": pen.change,
    "corner": pen.corner,
    "finish": pen.finish,
    "undo": pen.takeBack,
    "escape": pen.cancel,
  };
  const typing = { escape: () => document.activeElement.blur() };
  return { starting: {}, loading: withoutSlide, failed: withoutSlide, browsing, drawing, typing };
})();

const REFUSALS = {
  starting: "The review is still opening, so that did nothing.",
  loading: "The slide is still opening, so that did nothing.",
  failed: "The slide is not open, so that did nothing.",
};

function act(command, argument) {
  const run = ROUTES[state()][command];
  say(run ? "" : REFUSALS[state()] ?? "");
  run?.(argument);
  if (now.doing !== "starting") showStatus();
}

// Keys

const KEYS = {
  ...Object.fromEntries(settings.answers.slice(0, 9).map((value, at) => [at + 1, ["answer", value]])),
  c: ["note"], e: ["region-note"], g: ["flag"], u: ["undo"], escape: ["escape"],
  j: ["step", 1], k: ["step", -1], l: ["next-open"],
  n: ["step-region", 1], p: ["step-region", -1], s: ["next-tile"],
  r: ["judge", "right"], w: ["judge", "wrong"], a: ["judge", "artefact"],
  t: ["tool", "point"], d: ["tool", "outline"], " ": ["corner"], enter: ["finish"],
  m: ["next-map"], h: ["hide"], v: ["values"], f: ["fit"],
  arrowleft: ["pan", [-1, 0]], arrowright: ["pan", [1, 0]], arrowup: ["pan", [0, -1]], arrowdown: ["pan", [0, 1]],
  "+": ["zoom", 1], "=": ["zoom", 1], "-": ["zoom", -1],
};
// These may be repeated, by a key that is held or by quick clicks. Others would undo their own work.
const repeats = (command) => ["step", "step-region", "pan", "zoom"].includes(command) || (command === "undo" && state() === "drawing");

addEventListener("keydown", (event) => {
  const { target } = event, modified = event.ctrlKey || event.metaKey;
  const key = modified && event.key === "z" ? "u" : modified || event.altKey ? "" : event.key?.toLowerCase();
  if (!Object.hasOwn(KEYS, key) || target.closest("dialog") || event.isComposing) return;
  const [command, argument] = KEYS[key];
  if (state() === "typing" && command !== "escape") return;
  if (command === "pan" && target.matches("input")) return;
  if (["corner", "finish"].includes(command) && (state() !== "drawing" || target.matches("button, a, summary"))) return;
  event.preventDefault();
  if (event.repeat && !repeats(command)) return;
  act(command, command === "pan" ? argument.map((way) => way * (event.shiftKey ? 8 : 60)) : argument);
});

// Clicks and taps

const DOUBLE_TAP = { ms: 350, px: 24 };
let lastTap = null, isDoubleTap = false, usesPointer = false;

// Not every browser counts taps as it counts clicks.
addEventListener("pointerdown", (event) => {
  const isNear = lastTap && Math.hypot(event.x - lastTap.x, event.y - lastTap.y) < DOUBLE_TAP.px;
  isDoubleTap = Boolean(isNear) && event.timeStamp - lastTap.timeStamp < DOUBLE_TAP.ms;
  lastTap = event.pointerType === "mouse" ? null : event;
  usesPointer = true;
  if (!event.target.closest("#map")) return;
  worklist.drawer(false);
  document.activeElement.blur();
}, true);
addEventListener("keydown", () => { usesPointer = isDoubleTap = false; }, true);

addEventListener("click", (event) => {
  // After a click, Space and Enter belong to the page again.
  if (usesPointer && event.target.closest("button, a, summary")) document.activeElement.blur();
  const { do: command, with: argument } = event.target.closest("[data-do]")?.dataset ?? {};
  if (state() === "typing" && command) document.activeElement.blur();
  if (command && (repeats(command) || !(event.detail > 1 || isDoubleTap))) act(command, argument);
}, true);

// A drop-down that was set with the pointer gives the keys back at once.
addEventListener("change", ({ target }) => { if (usesPointer && target.matches("select")) target.blur(); });

// The browser's own ways of leaving

addEventListener("hashchange", () => { if (rowInAddress() && rowInAddress() !== now.row) { document.activeElement.blur(); act("open", rowInAddress().place); } });
addEventListener("pagehide", () => pen.leave());
addEventListener("beforeunload", (event) => { if (!pen.leave() || saving.isAtRisk()) event.preventDefault(); });
// A page that the browser had put away has missed what other tabs did.
addEventListener("pageshow", (event) => { if (event.persisted) location.reload(); });

start();
