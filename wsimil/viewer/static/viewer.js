// A point is [y, x] in level-0 pixels, and zoom 0 shows one of them on a pixel of the screen.
// Text from the results is only ever set as textContent.
const $ = (id) => document.getElementById(id);
const withToken = (path) => path + location.search;
const make = (tag, textContent = "") => Object.assign(document.createElement(tag), { textContent });
const figure = (value) => String(Number(value.toPrecision(2)));

const crs = { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) };
const map = L.map("map", { crs, attributionControl: false, zoomSnap: 0.25, maxZoom: 2, minZoom: -16 });
const layers = L.layerGroup().addTo(map);
let slides = [], index = -1, slide = null, region = null, heat = null, hidden = false;

async function ask(path, options) {
  const answer = await fetch(withToken(path), options).catch(() => {
    throw new Error("The viewer has stopped. Start it again, and open its new link.");
  });
  if (answer.ok) return answer.json();
  throw new Error((await answer.json().catch(() => ({}))).error ?? answer.statusText);
}

function showError(message) {
  Object.assign($("problem"), { textContent: message, hidden: !message });
}

const ScaleBar = L.Control.Scale.extend({
  _update() {
    const perPixel = (slide?.mpp ?? 1) / 2 ** map.getZoom();
    const decade = 10 ** Math.floor(Math.log10(180 * perPixel));
    const length = decade * [5, 2, 1].find((step) => step * decade <= 180 * perPixel);
    const metric = length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
    this._mScale.style.width = `${length / perPixel}px`;
    this._mScale.textContent = slide?.mpp ? metric : `${length} px`;
  },
});
const scaleBar = new ScaleBar({ imperial: false }).addTo(map);

function listItem(title, detail, current, onclick) {
  const item = make("li"), button = Object.assign(make("button", title), { onclick });
  button.ariaCurrent = current;
  button.append(make("small", detail));
  item.append(button);
  return item;
}

const predictionOf = (row) =>
  row.prediction ? `${row.prediction}, p(${row.probability_of}) = ${row.probability.toFixed(2)}` : "no prediction";
const lineOf = (row) => predictionOf(row) + (row.regions ? ` · ${row.marked}/${row.regions} marked` : "") + (row.warnings.length ? " · ⚠" : "");

function listSlides() {
  const wanted = $("filter").value.toLowerCase();
  $("worklist").replaceChildren(...slides.map((row, at) => {
    const item = listItem(row.slide_id, lineOf(row), at === index, () => { location.hash = at; });
    item.hidden = !item.textContent.toLowerCase().includes(wanted);
    return item;
  }));
  $("worklist").children[index]?.scrollIntoView({ block: "nearest" });
  $("exports").hidden = !slides.some((row) => row.marked);
}

function listRegions() {
  const regions = slide?.regions ?? [];
  $("regions").replaceChildren(...regions.map((each) => {
    const area = each.area_mm2 ? `${figure(each.area_mm2)} mm² · ` : "";
    const detail = `${area}${Math.round(100 * each.evidence_share)} % of the evidence for ${each.name}`;
    return listItem(each.title + (each.verdict ? `: ${each.verdict}` : ""), detail, each === region, () => choose(each));
  }));
  for (const each of regions) each.outline.setStyle({ weight: each === region ? 4 : 2 });
  $("no-regions").hidden = !slide || regions.length > 0;
  $("geojson").hidden = !regions.some((each) => each.verdict || each.note);
  $("answer").hidden = !region;
  $("answer").firstElementChild.textContent = region ? `${region.title}, for ${region.name}` : "";
  for (const button of $("answer").querySelectorAll("button")) button.ariaPressed = button.dataset.verdict === region?.verdict;
}

function choose(chosen) {
  region = chosen;
  $("note").value = region.note;
  $("saved").textContent = "";
  map.fitBounds(region.outline.getBounds().pad(0.3), { maxZoom: 0, animate: false });
  listRegions();
}

function squares(path) {
  const [x, y, width, height] = slide.bounds;
  const least = Math.min(0, Math.floor(Math.log2(512 / Math.max(width, height))));
  const options = { minZoom: -16, maxZoom: 2, minNativeZoom: least, maxNativeZoom: 0 };
  const bounds = [[y, x], [y + height, x + width]];
  return L.tileLayer(withToken(`slides/${index}/${path}/{z}/{x}/{y}`), { ...options, bounds }).addTo(layers);
}

function showMap() {
  const shown = slide.maps[$("kind").selectedIndex];
  $("meaning").textContent = shown.meaning;
  $("ramp").style.background = shown.gradient;
  [$("low").textContent, $("high").textContent] = [figure(shown.low), figure(shown.high)];
  if (heat) layers.removeLayer(heat);
  heat = squares(`maps/${shown.kind}`).setZIndex(2);
  fade();
}

const fade = () => heat?.setOpacity(hidden ? 0 : $("opacity").value);

function fit() {
  const [x, y, width, height] = slide.bounds;
  map.setMinZoom(-16).fitBounds([[y, x], [y + height, x + width]], { animate: false });
  map.setMinZoom(map.getZoom() - 1);
}

function topLeft(outline) {
  const corners = outline.getLayers()[0].getLatLngs().flat(2);
  return corners.reduce((best, corner) => corner.lat + corner.lng < best.lat + best.lng ? corner : best);
}

async function open() {
  const at = index = slides[Number(location.hash.slice(1))] ? Number(location.hash.slice(1)) : 0;
  const row = slides[at];
  slide = region = heat = null;
  layers.clearLayers();
  showError("");
  $("values").hidden = true;
  $("title").textContent = row.slide_id;
  $("call").textContent = `Predicted: ${predictionOf(row)}.` + (row.label ? ` Label: ${row.label}.` : "");
  $("warnings").textContent = row.warnings.join("; ");
  $("geojson").href = withToken(`slides/${at}/verdicts.geojson`);
  listSlides();
  listRegions();
  const found = await ask(`slides/${at}`).catch((error) => { if (at === index) showError(error.message); });
  if (!found || at !== index || slide) return;
  slide = found;
  fit();
  scaleBar._update();
  squares("tissue");
  const kind = $("kind").value;
  $("kind").replaceChildren(...slide.maps.map((each) => new Option(each.title, each.kind, false, each.kind === kind)));
  showMap();
  for (const each of slide.regions) {
    each.title = `${each.earlier ? "Earlier region" : "Region"} ${each.rank}`;
    const style = { color: "#1c2430", fillOpacity: 0, dashArray: each.earlier ? "6" : null };
    each.outline = L.geoJSON(each.geometry, { style }).on("click", () => choose(each)).addTo(layers);
    L.tooltip({ permanent: true, direction: "left", className: "rank" })
      .setLatLng(topLeft(each.outline)).setContent(make("span", each.rank)).addTo(layers);
  }
  listRegions();
}

// Saves go one after another, so that the last thing typed is what is kept.
let saving = Promise.resolve();
function save(change) {
  if (!region) return;
  const [own, row, regions] = [Object.assign(region, change), slides[index], slide.regions];
  const path = `slides/${index}/regions/${own.id}`;
  $("saved").textContent = "Saving…";
  const mine = saving = saving.then(async () => {
    const body = JSON.stringify({ verdict: own.verdict, note: own.note });
    if (body !== own.sent) await ask(path, { method: "PUT", headers: { "Content-Type": "application/json" }, body });
    own.sent = body;
    row.marked = regions.filter((each) => each.verdict && !each.earlier).length;
    if (mine === saving) $("saved").textContent = "Saved";
    showError("");
    listSlides();
  }).catch((error) => {
    $("saved").textContent = "Not saved";
    showError(`${own.title} of ${row.slide_id} was not saved. ${error.message}`);
  });
  listRegions();
}

const judge = (verdict) => save({ verdict: region?.verdict === verdict ? null : verdict });

function stepRegion(step) {
  const regions = slide?.regions ?? [];
  if (regions.length) choose(regions.at(region ? (regions.indexOf(region) + step) % regions.length : Math.min(step, 0)));
}

function stepSlide(step) {
  const items = $("worklist").children;
  let at = index + step;
  while (items[at]?.hidden) at += step;
  if (items[at]) location.hash = at;
}

let pointer = null, asking = false;
async function readValues() {
  if (asking || !pointer || !slide) return;
  const { lat, lng } = pointer;
  [asking, pointer] = [true, null];
  const path = `slides/${index}/values/${Math.floor(lng)}/${Math.floor(lat)}`;
  const values = Object.entries(Math.min(lat, lng) < 0 ? {} : await ask(path).catch(() => ({})));
  $("values").replaceChildren(...values.flatMap(([name, value]) => [make("dt", name), make("dd", figure(value))]));
  $("values").hidden = !values.length;
  asking = false;
  readValues();
}

const keys = {
  n: () => stepRegion(1), p: () => stepRegion(-1), j: () => stepSlide(1), k: () => stepSlide(-1),
  r: () => judge("right"), w: () => judge("wrong"), a: () => judge("artefact"),
  h: () => { hidden = !hidden; fade(); },
  f: () => slide && fit(),
  m: () => { if (slide) { $("kind").selectedIndex = ($("kind").selectedIndex + 1) % slide.maps.length; showMap(); } },
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape") event.target.blur();
  if (event.target.matches("textarea, [type=search]") || event.ctrlKey || event.metaKey || event.altKey) return;
  const act = keys[event.key.toLowerCase()];
  if (act) { event.preventDefault(); act(); }
});
addEventListener("hashchange", open);
map.on("mousemove", ({ latlng }) => { pointer = latlng; readValues(); });
$("filter").oninput = listSlides;
$("kind").onchange = () => slide && showMap();
$("opacity").oninput = () => { hidden = false; fade(); };
$("note").oninput = () => save({ note: $("note").value });
for (const button of $("answer").querySelectorAll("button")) button.onclick = () => judge(button.dataset.verdict);

map.setView([0, 0], 0);
ask("slides").then((found) => { slides = found; open(); }, (error) => showError(error.message));
