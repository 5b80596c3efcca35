// The scripts of the page share one scope, in the order that page.py gives.
// Text from the results, and from readers, is only ever set as textContent.
const $ = (id) => document.getElementById(id);
const make = (tag, textContent = "", more = {}) => Object.assign(document.createElement(tag), { textContent }, more);
const figure = (value) => String(Number(value.toPrecision(2)));
const settings = JSON.parse($("settings").textContent);

// A box is [x, y, width, height] in level-0 pixels, and Leaflet's points are [y, x].
const boundsOf = ([x, y, width, height]) => L.latLngBounds([y, x], [y + height, x + width]);
const ZOOMS = { minZoom: -16, maxZoom: 2 };

// What is open: its row in the list, its details once they have come, and the chosen region.
const now = { row: null, slide: null, region: null };

function listItem(title, detail, current, onclick) {
  const item = make("li"), button = make("button", title, { onclick, ariaCurrent: current });
  button.append(make("small", detail));
  item.append(button);
  return item;
}

// Replace a list's items, and keep the keyboard's place in it.
function refill(list, items) {
  const at = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  list.replaceChildren(...items);
  list.querySelectorAll("button")[at]?.focus({ preventScroll: true });
}

function showError(message) {
  Object.assign($("problem"), { textContent: message, hidden: !message });
}
