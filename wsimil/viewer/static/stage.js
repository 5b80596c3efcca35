// The slide, with its regions and marks, and the overview in its corner.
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
  const outlines = new Map();
  let whole = true, shownMarks = "";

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

  // A square that fails to load would look like glass, or like tissue that the model finds harmless.
  function add(layer, group = layers) {
    return layer.addTo(group).on("tileerror", () => {
      if (!$("gaps").hidden || !group.hasLayer(layer)) return;
      $("gaps").hidden = false;
      source.reconnect();
    });
  }

  function redraw() {
    $("gaps").hidden = true;
    for (const group of [layers, small]) {
      for (const layer of group.getLayers().filter((each) => each instanceof L.GridLayer)) group.removeLayer(layer).addLayer(layer);
    }
  }

  function clear() {
    for (const group of [layers, marks, small]) group.clearLayers();
    outlines.clear();
    shownMarks = "";
    $("gaps").hidden = true;
    $("magnification").textContent = "";
  }

  const topLeft = (corners) => corners.reduce((best, corner) => (corner.lat + corner.lng < best.lat + best.lng ? corner : best));
  const tag = (place, text, className) => L.tooltip({ permanent: true, direction: "left", className }).setLatLng(place).setContent(make("span", text));

  function show({ keepView }) {
    const { row, slide } = now;
    clear();
    if (!keepView) fit();
    overview.fitBounds(boundsOf(slide.bounds), { animate: false });
    for (const group of [layers, small]) add(source.tissue(row, slide), group);
    for (const each of [...slide.regions, ...slide.earlier]) {
      const style = { color: "#1c2430", weight: 2, fillOpacity: 0, dashArray: slide.earlier.includes(each) ? "6" : null };
      const outline = L.geoJSON(each.geometry, { style }).on("click", () => act("choose", each.id)).addTo(layers);
      tag(topLeft(outline.getLayers()[0].getLatLngs().flat(2)), each.rank, "rank").addTo(layers);
      outlines.set(each.id, outline);
    }
    followView();
  }

  const styleOf = (label) => ({ color: label === "artefact" ? "#d55e00" : "#00a0e0", weight: 3, fill: false, interactive: false });
  const cornersOf = (mark) => mark.points.map(([x, y]) => L.latLng(y, x));

  function showAnswers(drawn) {
    outlines.forEach((outline, id) => outline.setStyle({ weight: id === now.region?.id ? 4 : 2 }));
    if (shownMarks === (shownMarks = drawn.map(([id]) => id).join())) return;
    marks.clearLayers();
    for (const [, { value: mark }] of drawn) {
      const corners = cornersOf(mark), style = styleOf(mark.label);
      (corners.length > 1 ? L.polygon(corners, style) : L.circleMarker(corners[0], { ...style, radius: 9 })).addTo(marks);
      tag(topLeft(corners), mark.label, "mark-name").addTo(marks);
    }
  }

  map.on("move", followView);
  map.on("zoom", () => $("map").classList.toggle("between-levels", !Number.isInteger(map.getZoom())));
  map.on("movestart", () => { whole = false; });
  overview.on("click", ({ latlng }) => map.panTo(latlng, { animate: false }));
  new ResizeObserver(resize).observe($("map"));
  matchMedia("print").addEventListener("change", resize);

  const goTo = (bounds) => map.fitBounds(bounds.pad(0.3), { maxZoom: 0, animate: false });
  return {
    map, fit, clear, show, showAnswers, styleOf, add, redraw, goTo,
    remove: (layer) => layers.removeLayer(layer),
    goToRegion: (region) => goTo(outlines.get(region.id).getBounds()),
    goToMark: (mark) => goTo(L.latLngBounds(cornersOf(mark))),
    pan: ([x, y]) => map.panBy([x, y], { animate: false }),
    zoom: (by) => map.setZoom(map.getZoom() + by, { animate: false }),
  };
})();
