// Drawing a point or an outline: by dragging, by a click or tap for each corner, or with the keyboard.
// Only Cancel throws an outline away. Whatever else ends the drawing finishes it.
const pen = (() => {
  const { map } = stage, DRAG_PX = 4, NEAR_PX = 10;
  const HINTS = {
    point: "Click or tap the place, or move with the arrows and press Space.",
    outline: "Drag around it, or set corners by click, tap or Space, and end on the first.",
  };
  const line = L.polyline([], { ...stage.styleOf(), dashArray: "5" }).addTo(map);
  const ends = [5, 3].map((radius) => L.circleMarker([0, 0], { ...stage.styleOf(), radius }));
  let tool = null, corners = [], stroke = null, labelIsChosen = false;

  function draw() {
    const label = $("mark-label").value, { color } = stage.styleOf(label);
    line.setLatLngs(corners).setStyle({ color });
    for (const [at, end] of ends.entries()) {
      if (corners.length) end.setLatLng(corners.at(-at)).setStyle({ color }).addTo(map);
      else end.remove();
    }
    $("pen-what").textContent = tool ? `${$(tool).textContent}: ${label}.` : "";
    $("pen-finish").disabled = corners.length < 3;
    showStatus();
  }

  function use(wanted) {
    [tool, corners, stroke] = [wanted, [], null];
    now.doing = tool ? "drawing" : "browsing";
    for (const name of Object.keys(HINTS)) $(name).ariaPressed = name === tool;
    for (const handler of [map.dragging, map.doubleClickZoom, map.boxZoom]) tool ? handler.disable() : handler.enable();
    $("map").classList.toggle("drawing", Boolean(tool));
    $("pen").hidden = $("crosshair").hidden = !tool;
    $("pen-hint").textContent = HINTS[tool] ?? "";
    $("pen-finish").hidden = tool !== "outline";
    $("values").hidden = true;
    if (tool) document.activeElement.blur(); // or Space and Enter would press that button again
    draw();
  }

  // The corners as whole pixels on the slide, thinned to the limit.
  function placed() {
    const [x, y, width, height] = now.slide.bounds, every = Math.ceil(corners.length / settings.most_points);
    const within = (value, low, high) => Math.round(Math.min(Math.max(value, low), high));
    return corners
      .filter((_, at) => at % every === 0)
      .map(({ lat, lng }) => [within(lng, x, x + width), within(lat, y, y + height)])
      .filter((point, at, all) => !at || String(point) !== String(all[at - 1]));
  }

  // Returns how often a closed line meets itself, and whether it has an area.
  function measure(points) {
    const side = (a, b, c) => Math.sign((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]));
    const apart = (a, b, c, d, axis) => Math.max(a[axis], b[axis]) < Math.min(c[axis], d[axis]) || Math.max(c[axis], d[axis]) < Math.min(a[axis], b[axis]);
    let meetings = 0, crosses = false, area = 0;
    for (const [at, a] of points.entries()) {
      const b = points[(at + 1) % points.length];
      area += a[0] * b[1] - b[0] * a[1];
      for (let other = at + 2; other < points.length - (at ? 0 : 1); other++) {
        const c = points[other], d = points[(other + 1) % points.length];
        if (apart(a, b, c, d, 0) || apart(a, b, c, d, 1)) continue;
        const worse = Math.max(side(a, b, c) * side(a, b, d), side(c, d, a) * side(c, d, b));
        meetings += worse <= 0;
        crosses ||= worse < 0;
      }
    }
    return { meetings, hasArea: area !== 0 || crosses };
  }

  function save(points) {
    const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
    answers.edit(now.row, `mark ${id}`, { label: $("mark-label").value, points });
    use(null);
  }

  function finish() {
    if (tool !== "outline") return;
    const points = placed(), { meetings, hasArea } = measure(points);
    if (meetings > settings.most_crossings) say("This outline crosses itself too often. Cancel it, and draw around the area.");
    else if (!hasArea) say("An outline needs three corners that enclose part of the slide.");
    else save(points);
  }

  // Returns whether the drawing has ended. Corners that enclose nothing are no loss.
  function leave() {
    if (tool === "outline" && measure(placed()).hasArea) finish();
    else if (tool) {
      if (corners.length) say("The outline enclosed nothing, and was not kept.");
      use(null);
    }
    return !tool;
  }

  function setCorner(corner) {
    const isWithin = (pixels, other) => other && map.latLngToContainerPoint(other).distanceTo(map.latLngToContainerPoint(corner)) <= pixels;
    const isOnLast = isWithin(DRAG_PX, corners.at(-1));
    if (tool === "point") {
      if (boundsOf(now.slide.bounds).contains(corner)) save([[Math.round(corner.lng), Math.round(corner.lat)]]);
      else say("That place is outside the slide.");
    } else if (corners.length >= 3 && (isOnLast || isWithin(NEAR_PX, corners[0]))) finish(); // so a double click ends it too
    else if (!isOnLast) corners.push(corner);
    draw();
  }

  const onScreen = (event) => map.mouseEventToContainerPoint(event);
  const onSlide = (point) => map.containerPointToLatLng(point);

  $("map").addEventListener("pointerdown", (event) => {
    if (now.doing !== "drawing" || event.button || event.target.closest(".leaflet-control")) return;
    if (event.isPrimary) {
      stroke = { last: onScreen(event), before: corners.length };
      $("map").setPointerCapture(event.pointerId);
    } else if (stroke) { // a second finger pinches, and draws nothing
      corners.length = Math.min(corners.length, stroke.before);
      stroke = null;
      draw();
    }
  });
  $("map").addEventListener("pointermove", (event) => {
    if (!stroke || tool !== "outline" || !event.isPrimary) return;
    const point = onScreen(event), begun = corners.length > stroke.before;
    if (point.distanceTo(stroke.last) < (begun ? DRAG_PX : 2 * DRAG_PX)) return;
    if (!begun) corners.push(onSlide(stroke.last));
    corners.push(onSlide(stroke.last = point));
    draw();
  });
  $("map").addEventListener("pointerup", (event) => {
    if (!stroke) return;
    const dragged = corners.length > stroke.before, fromStart = stroke.before === 0;
    stroke = null;
    if (!dragged) act("corner", onSlide(onScreen(event)));
    else if (fromStart) act("finish");
  });
  $("map").addEventListener("pointercancel", () => { stroke = null; });

  $("mark-label").append(...settings.drawable.map((name) => new Option(name, name)));
  if ((labelIsChosen = settings.drawable.includes(choices.get("label")))) $("mark-label").value = choices.get("label");
  $("mark-label").onchange = () => {
    labelIsChosen = true;
    choices.set("label", $("mark-label").value);
    draw();
  };

  return {
    finish, leave,
    start: use,
    // The button of the tool that is in use puts it away.
    change(wanted) {
      const isOther = wanted !== tool;
      if (leave() && isOther) use(wanted);
    },
    cancel: () => use(null),
    corner: (place) => setCorner(place ?? map.getCenter()),
    takeBack() {
      if (!corners.pop()) say("There is no corner to take back.");
      draw();
    },
    hasCorners: () => corners.length > 0,
    // Until the reader chooses a class, a mark most likely shows what they have diagnosed.
    offerLabel(diagnosis) {
      if (!labelIsChosen && !tool && settings.drawable.includes(diagnosis)) $("mark-label").value = diagnosis;
    },
  };
})();
