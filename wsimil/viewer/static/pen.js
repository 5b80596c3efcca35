// Drawing a point or an outline: by dragging, by a click or tap for each corner, or with the keyboard.
const pen = (() => {
  const { map } = stage, DRAG_PX = 4;
  const HINTS = {
    point: "Click or tap the place. Or move with the arrows, and press Space.",
    outline: "Drag around it, or set each corner by a click, a tap or Space. Then finish.",
  };
  const line = L.polyline([], { ...stage.MARK, dashArray: "5" }).addTo(map);
  const lastCorner = L.circleMarker([0, 0], { ...stage.MARK, radius: 3 });
  let tool = null, corners = [], stroke = null;

  function draw() {
    line.setLatLngs(corners);
    if (corners.length) lastCorner.setLatLng(corners.at(-1)).addTo(map);
    else lastCorner.remove();
    $("pen-finish").disabled = corners.length < 3;
  }

  function use(wanted) {
    [tool, corners, stroke] = [now.slide && wanted !== tool ? wanted : null, [], null];
    for (const name of Object.keys(HINTS)) $(name).ariaPressed = name === tool;
    for (const handler of [map.dragging, map.doubleClickZoom, map.boxZoom]) tool ? handler.disable() : handler.enable();
    $("map").classList.toggle("drawing", Boolean(tool));
    $("pen").hidden = $("crosshair").hidden = !tool;
    $("pen").firstElementChild.textContent = HINTS[tool] ?? "";
    $("pen-finish").hidden = tool !== "outline";
    $("values").hidden = true;
    draw();
  }

  function finish() {
    if (tool === "outline" && corners.length < 3) return;
    const [x, y, width, height] = now.slide.bounds, every = Math.ceil(corners.length / settings.most_points);
    const within = (value, low, high) => Math.round(Math.min(Math.max(value, low), high));
    const points = corners
      .filter((_, at) => at % every === 0)
      .map(({ lat, lng }) => [within(lng, x, x + width), within(lat, y, y + height)]);
    const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
    use(null);
    if (points.length) panel.setMark(id, { label: $("mark-label").value, points });
  }

  function add(corner) {
    corners.push(corner);
    draw();
    if (tool === "point") finish();
  }

  const onScreen = (event) => map.mouseEventToContainerPoint(event);
  const onSlide = (point) => map.containerPointToLatLng(point);

  $("map").addEventListener("pointerdown", (event) => {
    if (!tool || event.button || event.target.closest(".leaflet-control")) return;
    if (event.isPrimary) {
      stroke = { last: onScreen(event), before: corners.length };
      $("map").setPointerCapture(event.pointerId);
    } else if (stroke) { // a second finger pinches, and draws nothing
      corners.length = stroke.before;
      stroke = null;
      draw();
    }
  });
  $("map").addEventListener("pointermove", (event) => {
    if (!stroke || tool !== "outline" || !event.isPrimary) return;
    const point = onScreen(event), begun = corners.length > stroke.before;
    if (point.distanceTo(stroke.last) < (begun ? DRAG_PX : 2 * DRAG_PX)) return;
    if (!begun) add(onSlide(stroke.last));
    add(onSlide(stroke.last = point));
  });
  $("map").addEventListener("pointerup", (event) => {
    if (!stroke) return;
    const dragged = corners.length > stroke.before, fromStart = stroke.before === 0;
    stroke = null;
    if (!dragged) add(onSlide(onScreen(event)));
    else if (fromStart) finish();
  });
  $("map").addEventListener("pointercancel", () => { stroke = null; });
  for (const name of Object.keys(HINTS)) $(name).onclick = () => use(name);
  $("pen-finish").onclick = finish;
  $("pen-cancel").onclick = () => use(null);

  return {
    use,
    isDown: () => Boolean(tool),
    // These take the place of the page's own keys while a tool is in use.
    keys: {
      " ": () => add(map.getCenter()),
      enter: finish,
      escape: () => use(null),
      u: () => { corners.pop(); draw(); },
    },
  };
})();
