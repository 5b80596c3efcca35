// The slide, with its map, regions and marks, and the overview in its corner.
// Zoom 0 shows one level-0 pixel on a pixel of the screen.
const stage = (() => {
  const crs = { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) };
  const common = { ...ZOOMS, crs, attributionControl: false, keyboard: false, trackResize: false, center: [0, 0], zoom: 0 };
  const map = L.map("map", { ...common, zoomSnap: 0.25, fadeAnimation: false });
  const overview = L.map("overview", { ...common, zoomSnap: 0, zoomControl: false, fadeAnimation: false });
  for (const name of ["dragging", "touchZoom", "doubleClickZoom", "scrollWheelZoom", "boxZoom"]) overview[name].disable();
  const [layers, marks] = [L.layerGroup().addTo(map), L.layerGroup().addTo(map)];
  const small = L.layerGroup().addTo(overview);
  const inView = L.rectangle([[0, 0], [0, 0]], { color: "#d55e00", weight: 2, fill: false, interactive: false }).addTo(overview);
  const MARK = { color: "#00a0e0", weight: 3, fill: false, interactive: false };
  let heat = null, hidden = false, whole = true;

  const ScaleBar = L.Control.Scale.extend({
    _update() {
      const perPixel = (now.slide?.mpp ?? 1) / 2 ** map.getZoom();
      const decade = 10 ** Math.floor(Math.log10(120 * perPixel));
      const length = decade * [5, 2, 1].find((step) => step * decade <= 120 * perPixel);
      const metric = length >= 1000 ? `${length / 1000} mm` : `${length} µm`;
      this._mScale.style.width = `${length / perPixel}px`;
      this._mScale.textContent = now.slide?.mpp ? metric : `${length} px`;
    },
  });
  const scaleBar = new ScaleBar({ imperial: false }).addTo(map);

  // By convention, 0.5 µm on a pixel is a 20× objective.
  function followView() {
    const { slide } = now, { lat, lng } = map.getCenter();
    if (!slide) return;
    const power = (zoom) => (slide.mpp ? `${figure(10 / slide.mpp * zoom)}×` : `${figure(100 * zoom)} %`);
    const shown = 2 ** map.getZoom(), held = 1 / source.downsampleAt(slide, lng, lat);
    $("magnification").textContent = power(shown) + (shown > 1.5 * held && held < 1 ? `, enlarged from ${power(held)}` : "");
    inView.setBounds(map.getBounds());
    scaleBar._update();
  }

  function fit() {
    if (!now.slide) return;
    map.setMinZoom(ZOOMS.minZoom).fitBounds(boundsOf(now.slide.bounds), { animate: false });
    map.setMinZoom(map.getZoom() - 1);
    whole = true;
  }

  function resize() {
    const wasWhole = whole;
    for (const each of [map, overview]) each.invalidateSize();
    if (now.slide) overview.fitBounds(boundsOf(now.slide.bounds), { animate: false });
    if (wasWhole) fit();
  }

  function hide(wanted) {
    hidden = wanted && Boolean(heat);
    heat?.setOpacity(hidden ? 0 : $("opacity").value);
    $("map-hidden").hidden = !hidden;
    $("hide").ariaPressed = hidden;
  }

  function showMap(kind) {
    if (heat) layers.removeLayer(heat);
    heat = source.heat(now.row, now.slide, kind).setZIndex(2).addTo(layers);
    hide(false);
  }

  function clear() {
    for (const group of [layers, marks, small]) group.clearLayers();
    heat = null;
    hide(false);
    $("values").hidden = true;
    $("magnification").textContent = "";
  }

  function topLeft(outline) {
    const corners = outline.getLayers()[0].getLatLngs().flat(2);
    return corners.reduce((best, corner) => (corner.lat + corner.lng < best.lat + best.lng ? corner : best));
  }

  function show({ keepView }) {
    const { row, slide } = now;
    clear();
    if (!keepView) fit();
    overview.fitBounds(boundsOf(slide.bounds), { animate: false });
    source.tissue(row, slide).addTo(layers);
    source.tissue(row, slide).addTo(small);
    for (const each of slide.regions) {
      const style = { color: "#1c2430", weight: 2, fillOpacity: 0, dashArray: each.earlier ? "6" : null };
      each.outline = L.geoJSON(each.geometry, { style }).on("click", () => panel.choose(each)).addTo(layers);
      L.tooltip({ permanent: true, direction: "left", className: "rank" })
        .setLatLng(topLeft(each.outline)).setContent(make("span", each.rank)).addTo(layers);
    }
    followView();
  }

  function showMarks() {
    marks.clearLayers();
    for (const { points } of Object.values(now.slide?.marks ?? {})) {
      const corners = points.map(([x, y]) => [y, x]);
      (points.length > 1 ? L.polygon(corners, MARK) : L.circleMarker(corners[0], { ...MARK, radius: 9 })).addTo(marks);
    }
  }

  let pointer = null, asking = false;
  async function readValues(at) {
    pointer = at;
    const { row, slide } = now;
    if (asking || !pointer || !slide?.maps.length) return;
    const [x, y] = [Math.floor(pointer.lng), Math.floor(pointer.lat)];
    [asking, pointer] = [true, null];
    const values = Object.entries(Math.min(x, y) < 0 ? {} : await source.values(row, slide, x, y).catch(() => ({})));
    asking = false;
    if (slide !== now.slide) return;
    $("values").replaceChildren(...values.flatMap(([name, value]) => [make("dt", name), make("dd", source.valuePrefix + figure(value))]));
    $("values").hidden = !values.length || pen.isDown();
    readValues(pointer);
  }

  map.on("mousemove click", ({ latlng }) => readValues(latlng));
  map.on("move", followView);
  map.on("movestart", () => { whole = false; $("values").hidden = true; });
  overview.on("click", ({ latlng }) => map.panTo(latlng, { animate: false }));
  new ResizeObserver(resize).observe($("map"));
  matchMedia("print").addEventListener("change", resize);

  return {
    map, MARK, fit, clear, show, showMap, showMarks, hide,
    toggle: () => hide(!hidden),
    goTo: (bounds) => map.fitBounds(bounds.pad(0.3), { maxZoom: 0, animate: false }),
    valuesAtCentre: () => readValues(map.getCenter()),
  };
})();
