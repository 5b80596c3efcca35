// The scripts of the page share one scope, in the order that page.py gives.
// Text from the results, and from readers, is only ever set as textContent.
const $ = (id) => document.getElementById(id);
const make = (tag, textContent = "", more = {}) => Object.assign(document.createElement(tag), { textContent }, more);
const figure = (value) => String(Number(value.toPrecision(2)));
const wellFormed = (text) => text.toWellFormed?.() ?? text;
const settings = JSON.parse($("settings").textContent);

// A box is [x, y, width, height] in level-0 pixels, and Leaflet's points are [y, x].
const boundsOf = ([x, y, width, height]) => L.latLngBounds([y, x], [y + height, x + width]);
const ZOOMS = { minZoom: -16, maxZoom: 2 };

// What the page is doing (see routing.js), and what is open: its row in the list, its details once
// they have come, and the chosen region.
const now = { doing: "starting", row: null, slide: null, region: null };

// A button has no handler of its own. It names a command, which the page's state routes.
function button(text, command, argument = "") {
  const made = make("button", text);
  Object.assign(made.dataset, { do: command, with: argument });
  return made;
}

// Replace an element's children only if they differ, since a click on one that goes is lost.
function refill(element, children) {
  if (children.map((each) => each.outerHTML).join("") === element.innerHTML) return;
  const at = [...element.querySelectorAll("button")].indexOf(document.activeElement);
  element.replaceChildren(...children);
  element.querySelectorAll("button")[at]?.focus({ preventScroll: true });
}

// Say for a few seconds why a key or a click did nothing, or what it did out of sight.
function say(message) {
  clearTimeout(say.timer);
  Object.assign($("said"), { textContent: message, hidden: !message });
  say.timer = message && setTimeout(say, 5000, "");
}

// Choices that outlast a reload of this tab. A browser may refuse to keep any.
const choices = {
  keyOf: (name) => `wsimil choice ${settings.pack ?? settings.shelf} ${name}`,
  get(name) {
    try {
      return sessionStorage.getItem(this.keyOf(name)) ?? "";
    } catch {
      return "";
    }
  },
  set(name, value) {
    try {
      sessionStorage.setItem(this.keyOf(name), value);
    } catch { /* it then lasts until the reload */ }
  },
};
