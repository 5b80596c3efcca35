// The panel beside the slide: what the model found, and all that the reader says.
const panel = (() => {
  const allRegions = () => (now.slide ? [...now.slide.regions, ...now.slide.earlier] : []);
  const titleOf = (region) => `${now.slide.earlier.includes(region) ? "Earlier region" : "Region"} ${region.rank}`;
  const subjectOf = (region) => now.slide.subjects[region.name] ?? region.name;
  const said = (field) => answers.value(now.row, field);
  let tileAt = -1;

  // Edits. Those of the whole slide need only its row, so they work while it is still opening.

  function edit(field, value, more) {
    if (now.row.key) answers.edit(now.row, field, value, more);
    else say("This slide has no result, so it cannot be reviewed.");
  }

  function answer(value) {
    edit("answer", value, { of: now.row.judged ?? undefined });
    pen.offerLabel(value);
  }

  // A second press takes a verdict back.
  function judge(verdict) {
    const { region } = now, field = `verdict ${region?.id}`;
    if (region) edit(field, said(field) === verdict ? null : verdict, { region });
    else say(allRegions().length ? "Choose a region first." : "There is no region to judge.");
  }

  $("slide-note").oninput = () => edit("note", wellFormed($("slide-note").value), { typing: true });
  $("note").oninput = () => edit(`note ${now.region.id}`, wellFormed($("note").value), { typing: true, region: now.region });
  $("slide-note").onblur = $("note").onblur = answers.stopTyping;

  // What is shown

  function item(title, detail, command, id) {
    const made = make("li");
    made.appendChild(button(title, command, id)).append(make("small", detail));
    return made;
  }

  function setText(field, text) {
    if (wellFormed(field.value) !== text) field.value = text;
  }

  function showRow() {
    const { row } = now, label = row.label ? ` Label: ${row.label}.` : "";
    const call = row.hidden ? "Blind reading: the result appears once you have answered." : row.headline ? `Predicted: ${row.headline}.${label}` : "";
    $("title").textContent = row.slide_id;
    $("call").textContent = row.key ? call : "This slide has no result.";
    $("explanation").textContent = row.explanation ?? "";
    $("warnings").textContent = row.warnings?.join("; ") ?? "";
  }

  function showReading() {
    const { row } = now, blind = answers.blindAnswer(row);
    for (const each of [...$("answers").children, $("flag")]) each.disabled = !row.key;
    for (const each of $("answers").children) each.ariaPressed = each.dataset.with === said("answer");
    const notBlind = settings.blind && row.key && answers.wasSeen(row) ? "You have seen this slide with a result before, so your answer does not count as blind." : "";
    $("first").textContent = blind ? `Your blind answer, ${blind}, is kept as well.` : notBlind;
    $("flag").ariaPressed = said("flagged");
    $("slide-note").readOnly = !row.key; // it still takes the keys, which would otherwise be commands
    setText($("slide-note"), said("note"));
  }

  function showMarks(marks) {
    $("point").disabled = $("outline").disabled = !now.slide;
    refill($("marks"), marks.map(([id, { value: { label, points } }]) => {
      const made = item(`${points.length > 1 ? "Outline" : "Point"}: ${label}`, "", "visit-mark", id);
      made.append(button("Remove", "remove", id));
      return made;
    }));
  }

  function showRegions() {
    const { region } = now, regions = allRegions();
    refill($("regions"), regions.map((each) => {
      const area = each.area_mm2 ? `${figure(each.area_mm2)} mm² · ` : "", verdict = said(`verdict ${each.id}`);
      const detail = `${area}${Math.round(100 * each.evidence_share)} % of the evidence for ${subjectOf(each)}`;
      const made = item(titleOf(each) + (verdict ? `: ${verdict}` : ""), detail, "visit", each.id);
      made.firstChild.ariaCurrent = each === region;
      return made;
    }));
    $("found").hidden = !now.slide || now.slide.hidden;
    $("no-regions").hidden = regions.length > 0;
    $("answer").hidden = !region;
    $("answer").firstElementChild.textContent = region ? `${titleOf(region)}, for ${subjectOf(region)}` : "";
    for (const each of $("answer").querySelectorAll("button")) each.ariaPressed = each.dataset.with === said(`verdict ${region?.id}`);
    setText($("note"), said(`note ${region?.id}`));
  }

  function showAnswers() {
    const marks = now.slide ? answers.listed(now.row, "mark").sort(([, a], [, b]) => a.time - b.time) : [];
    showRow();
    showReading();
    showMarks(marks);
    showRegions();
    stage.showAnswers(marks);
    $("geojson")?.toggleAttribute("hidden", !["mark", "verdict", "note"].some((kind) => answers.listed(now.row, kind).length));
  }

  const tiles = () => (now.slide?.strips ?? []).flatMap((strip) => strip.tiles);

  function showStrips() {
    const { row, slide } = now;
    tileAt = -1;
    $("strips").replaceChildren(...(slide?.strips ?? []).flatMap(({ title, tiles: own }) => {
      const strip = make("div", "", { className: "strip" });
      for (const [at, tile] of own.entries()) {
        const made = Object.assign(button("", "visit-tile", tiles().indexOf(tile)), { ariaLabel: `${title}, ${at + 1}` });
        strip.appendChild(made).append(source.tile(row, slide, tile));
      }
      return [make("h3", title), strip];
    }));
  }

  // Moving about

  function choose(id) {
    now.region = allRegions().find((each) => each.id === id) ?? null;
    showAnswers();
  }

  function visit(id) {
    choose(id);
    stage.goToRegion(now.region);
    $("regions").querySelector("[aria-current=true]").scrollIntoView({ block: "nearest" });
    $("answer").scrollIntoView({ block: "nearest" });
  }

  function stepRegion(by) {
    const regions = allRegions(), at = now.region ? regions.indexOf(now.region) + by : Math.min(by, 0);
    if (regions.length) visit(regions.at(at % regions.length).id);
    else say("There is no region to go to.");
  }

  function visitTile(at) {
    if (tiles().length) stage.goTo(boundsOf(tiles()[tileAt = at % tiles().length].box));
  }

  $("answers").append(...settings.answers.map((value, at) => Object.assign(button(value, "answer", value), { title: at < 9 ? `Key ${at + 1}` : "" })));

  return {
    showAnswers, answer, judge, choose, visit, stepRegion, visitTile,
    show() {
      showAnswers();
      showStrips();
      pen.offerLabel(said("answer"));
    },
    flag: () => edit("flagged", !said("flagged")),
    remove: (id) => edit(`mark ${id}`, null),
    visitMark: (id) => stage.goToMark(said(`mark ${id}`)),
    nextTile: () => visitTile(tileAt + 1),
    writeNote: () => $("slide-note").focus(),
    // The letters that follow must land in a note, whatever happens, and not be taken for commands.
    writeRegionNote() {
      if (!now.region) say("No region is chosen, so this is the note on the slide.");
      $(now.region ? "note" : "slide-note").focus();
    },
  };
})();
