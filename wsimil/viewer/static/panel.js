// The panel beside the slide: what the model found, and all that the reader says.
const panel = (() => {
  const wellFormed = (text) => text.toWellFormed?.() ?? text;
  const titleOf = (region) => `${region.earlier ? "Earlier region" : "Region"} ${region.rank}`;
  let tileAt = -1;

  // Edits

  function setReading(what, value, typing = false) {
    const { row, slide } = now, before = slide?.[what];
    if (!slide) return;
    slide[what] = value;
    const sending = (each) => () => source.saveReading(row, { [what]: each });
    saving.edit({ row, what, typing, send: sending(value), back: sending(before) });
    showReading();
  }

  function setMark(id, mark) {
    const { row, slide } = now, before = slide.marks[id] ?? null;
    if (mark) slide.marks[id] = mark;
    else delete slide.marks[id];
    const sending = (each) => () => source.saveReading(row, { marks: { [id]: each } });
    saving.edit({ row, what: `mark ${id}`, send: sending(mark), back: sending(before) });
    showMarks();
  }

  function setRegion(change) {
    const { row, region } = now, typing = "note" in change;
    if (!region) return;
    const sending = ({ verdict, note }) => () => source.saveRegion(row, region, { verdict, note });
    const back = sending(region), what = `${typing ? "note" : "verdict"} ${region.id}`;
    saving.edit({ row, what, typing, back, send: sending(Object.assign(region, change)) });
    showRegions();
  }

  // A second press takes a verdict back. It leaves a diagnosis, which a double click must not lose.
  const judge = (verdict) => setRegion({ verdict: now.region?.verdict === verdict ? null : verdict });
  const flag = () => setReading("flagged", !now.slide?.flagged);

  function answer(value) {
    if (value !== now.slide?.answer) setReading("answer", value);
    offerLabel();
  }

  // A mark most likely shows what the reader has diagnosed.
  function offerLabel() {
    const diagnosis = now.slide?.answer;
    $("mark-label").value = settings.drawable.includes(diagnosis) ? diagnosis : settings.drawable[0];
  }

  // What is shown

  function showRow() {
    const { row } = now, label = row.label ? ` Label: ${row.label}.` : "";
    $("title").textContent = row.slide_id;
    $("call").textContent = row.hidden ? "Blind reading: the result appears once you have answered." : `Predicted: ${row.headline}.${label}`;
    $("warnings").textContent = row.warnings?.join("; ") ?? "";
  }

  function showReading() {
    const { slide } = now;
    $("reading").disabled = $("drawing").disabled = !slide;
    for (const button of $("answers").children) button.ariaPressed = button.value === slide?.answer;
    $("first").textContent = slide?.first ? `Your blind answer, ${slide.first}, is kept as well.` : "";
    $("flag").ariaPressed = Boolean(slide?.flagged);
  }

  function showMarks() {
    refill($("marks"), Object.entries(now.slide?.marks ?? {}).map(([id, { label, points }]) => {
      const bounds = L.latLngBounds(points.map(([x, y]) => [y, x]));
      const item = listItem(`${points.length > 1 ? "Outline" : "Point"}: ${label}`, "", false, () => stage.goTo(bounds));
      item.append(make("button", "Remove", { onclick: () => setMark(id, null) }));
      return item;
    }));
    stage.showMarks();
  }

  function showRegions() {
    const { slide, region } = now, regions = slide?.regions ?? [];
    refill($("regions"), regions.map((each) => {
      const area = each.area_mm2 ? `${figure(each.area_mm2)} mm² · ` : "";
      const detail = `${area}${Math.round(100 * each.evidence_share)} % of the evidence for ${each.name}`;
      return listItem(titleOf(each) + (each.verdict ? `: ${each.verdict}` : ""), detail, each === region, () => visit(each));
    }));
    for (const each of regions) each.outline.setStyle({ weight: each === region ? 4 : 2 });
    $("no-regions").hidden = regions.length > 0;
    $("geojson")?.toggleAttribute("hidden", !regions.some((each) => each.verdict || each.note));
    $("answer").hidden = !region;
    $("answer").firstElementChild.textContent = region ? `${titleOf(region)}, for ${region.name}` : "";
    for (const button of $("answer").querySelectorAll("button")) button.ariaPressed = button.dataset.verdict === region?.verdict;
  }

  function showStrips() {
    const { row, slide } = now;
    tileAt = -1;
    $("strips").replaceChildren(...(slide?.strips ?? []).flatMap(({ title, tiles }) => {
      const strip = make("div", "", { className: "strip" });
      for (const [at, tile] of tiles.entries()) {
        const button = make("button", "", { ariaLabel: `${title}, ${at + 1}`, onclick: () => stage.goTo(boundsOf(tile.box)) });
        strip.appendChild(button).append(source.tile(row, slide, tile));
      }
      return [make("h3", title), strip];
    }));
  }

  let kind = "score";
  function showMap() {
    const maps = now.slide?.maps ?? [], shown = maps.find((each) => each.kind === kind) ?? maps[0];
    $("overlay").hidden = $("found").hidden = !shown;
    $("kind").replaceChildren(...maps.map((each) => new Option(each.title, each.kind, false, each === shown)));
    $("meaning").textContent = shown?.meaning ?? "";
    [$("low").textContent, $("high").textContent] = shown ? [figure(shown.low), figure(shown.high)] : ["", ""];
    $("ramp").style.background = shown?.gradient ?? "";
    if (shown) stage.showMap(shown.kind);
  }

  function show() {
    $("slide-note").value = now.slide?.note ?? "";
    $("note").value = now.region?.note ?? "";
    for (const part of [showRow, showReading, showMarks, showRegions, showStrips, showMap, offerLabel]) part();
  }

  // Moving about

  function choose(region) {
    now.region = region;
    $("note").value = region.note;
    showRegions();
  }

  function visit(region) {
    choose(region);
    stage.goTo(region.outline.getBounds());
    $("regions").querySelector("[aria-current=true]").scrollIntoView({ block: "nearest" });
    $("answer").scrollIntoView({ block: "nearest" });
  }

  function stepRegion(by) {
    const regions = now.slide?.regions ?? [];
    if (regions.length) visit(regions.at(now.region ? (regions.indexOf(now.region) + by) % regions.length : Math.min(by, 0)));
  }

  function nextTile() {
    const buttons = $("strips").querySelectorAll("button");
    buttons[++tileAt % buttons.length]?.click();
  }

  function nextMap() {
    const maps = now.slide?.maps ?? [];
    kind = maps[($("kind").selectedIndex + 1) % maps.length]?.kind ?? kind;
    showMap();
  }

  $("answers").append(...settings.answers.map((value, at) => make("button", value, { value, title: at < 9 ? `Key ${at + 1}` : "", onclick: () => answer(value) })));
  $("mark-label").append(...settings.drawable.map((name) => new Option(name, name)));
  $("slide-note").oninput = () => setReading("note", wellFormed($("slide-note").value), true);
  $("note").oninput = () => setRegion({ note: wellFormed($("note").value) });
  $("flag").onclick = flag;
  $("kind").onchange = () => { kind = $("kind").value; showMap(); };
  for (const button of $("answer").querySelectorAll("button")) button.onclick = () => judge(button.dataset.verdict);

  return { show, setMark, choose, judge, answer, flag, stepRegion, nextTile, nextMap };
})();
