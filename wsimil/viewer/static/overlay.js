// The map over the slide: which one it is, its name and key, and its values under the pointer.
const overlay = (() => {
  let kind = settings.map, shown = null, layer = null, hidden = false;
  const maps = () => now.slide?.maps ?? [];

  function hide(wanted) {
    hidden = wanted && Boolean(shown);
    layer?.setOpacity(hidden ? 0 : $("opacity").value);
    $("map-hidden").hidden = !hidden;
    $("legend").hidden = hidden || !shown;
    $("hide").ariaPressed = hidden;
  }

  function show() {
    shown = maps().find((each) => each.kind === kind) ?? maps()[0];
    if (layer) stage.remove(layer);
    layer = shown && stage.add(source.heat(now.row, now.slide, shown.kind).setZIndex(2));
    $("overlay").hidden = !shown;
    $("values").hidden = true;
    $("kind").replaceChildren(...maps().map((each) => new Option(each.title, each.kind, false, each === shown)));
    $("map-name").textContent = shown?.title ?? "";
    $("meaning").textContent = shown?.meaning ?? "";
    [$("low").textContent, $("high").textContent] = shown ? [figure(shown.low), figure(shown.high)] : ["", ""];
    $("ramp").style.background = shown?.gradient ?? "";
    hide(false);
  }

  function choose(wanted) {
    kind = wanted ?? kind;
    show();
  }

  // The shown map comes first, since a phone has room for no more. Other classes' are left out.
  function showValues(values) {
    const listed = [shown, ...maps().filter((each) => each !== shown && each.of === shown.of)].filter((each) => each.title in values);
    $("values").replaceChildren(...listed.flatMap(({ title }) => [make("dt", title), make("dd", source.valuePrefix + figure(values[title]))]));
    $("values").hidden = !listed.length || now.doing === "drawing";
  }

  let pointer = null, asking = false;
  async function readValues(at) {
    pointer = at;
    const { row, slide } = now;
    if (asking || !pointer || !shown) return;
    const [x, y] = [Math.floor(pointer.lng), Math.floor(pointer.lat)];
    [asking, pointer] = [true, null];
    const values = Math.min(x, y) < 0 ? {} : await source.values(row, slide, x, y).catch(() => ({}));
    asking = false;
    if (slide !== now.slide) return;
    showValues(values);
    readValues(pointer);
  }

  stage.map.on("mousemove click", ({ latlng }) => readValues(latlng));
  stage.map.on("movestart", () => { $("values").hidden = true; });
  $("kind").onchange = () => choose($("kind").value);
  $("opacity").oninput = () => hide(false);

  return {
    show,
    toggle: () => hide(!hidden),
    next: () => choose(maps()[(maps().indexOf(shown) + 1) % maps().length]?.kind),
    valuesAtCentre: () => readValues(stage.map.getCenter()),
  };
})();
