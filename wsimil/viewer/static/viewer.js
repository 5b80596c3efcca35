// Opening slides, and the keyboard.
let opening = 0;

// The open slide is fetched again after an undo, or a blind answer, and then stays in place.
async function openSlide(row) {
  const before = now.row, again = row === before && Boolean(now.slide), mine = ++opening;
  const regionId = again && now.region?.id;
  if (!again) {
    Object.assign(now, { row, slide: null, region: null });
    pen.use(null);
    stage.clear();
    panel.show();
    showError("");
    for (const each of [before, row]) worklist.update(each);
    worklist.reveal();
    document.querySelector("aside").scrollTop = 0;
  }
  let slide, edits;
  do { // what the reader did meanwhile must not vanish from the screen
    edits = saving.count();
    await saving.flush();
    slide = await source.slide(row).catch((error) => { if (mine === opening) showError(error.message); });
  } while (slide && mine === opening && edits !== saving.count());
  if (!slide || mine !== opening) return;
  Object.assign(now, { slide, region: slide.regions.find((each) => each.id === regionId) ?? null });
  stage.show({ keepView: again });
  panel.show();
}

function rowSaved(row, saved) {
  const revealed = row.hidden && !saved.hidden;
  worklist.update(Object.assign(row, saved));
  if (revealed && row === now.row) openSlide(row);
}

function undo() {
  const row = saving.undo();
  if (row) row === now.row ? openSlide(row) : worklist.go(row);
}

const pan = (x, y) => ({ shiftKey }) => stage.map.panBy([x, y].map((way) => way * (shiftKey ? 8 : 60)), { animate: false });
const zoom = (by) => () => stage.map.setZoom(stage.map.getZoom() + by, { animate: false });
const keys = {
  ...Object.fromEntries(settings.answers.slice(0, 9).map((value, at) => [at + 1, () => panel.answer(value)])),
  c: () => $("slide-note").focus(), g: panel.flag, u: undo,
  j: () => worklist.step(1), k: () => worklist.step(-1), l: worklist.nextOpen,
  n: () => panel.stepRegion(1), p: () => panel.stepRegion(-1), s: panel.nextTile,
  r: () => panel.judge("right"), w: () => panel.judge("wrong"), a: () => panel.judge("artefact"),
  t: () => pen.use("point"), d: () => pen.use("outline"),
  m: panel.nextMap, h: stage.toggle, v: stage.valuesAtCentre, f: stage.fit,
  arrowleft: pan(-1, 0), arrowright: pan(1, 0), arrowup: pan(0, -1), arrowdown: pan(0, 1),
  "+": zoom(1), "=": zoom(1), "-": zoom(-1),
};

addEventListener("keydown", (event) => {
  const { target } = event, command = event.ctrlKey || event.metaKey;
  const key = command && event.key === "z" ? "u" : command || event.altKey ? "" : event.key.toLowerCase();
  if (key === "escape") target.blur();
  if (!now.row || target.matches("textarea, input:not([type=range])")) return;
  if (key.startsWith("arrow") && target.matches("select, input")) return;
  const act = (pen.isDown() && pen.keys[key]) || keys[key];
  if (act) {
    event.preventDefault();
    act(event);
  }
});

$("previous").onclick = keys.k;
$("next").onclick = keys.j;
$("next-open").onclick = keys.l;
$("undo").onclick = undo;
$("hide").onclick = $("map-hidden").onclick = stage.toggle;
$("opacity").oninput = () => stage.hide(false);

source.rows().then((rows) => {
  $("reader").textContent = [settings.reader && `Reader: ${settings.reader}`, settings.blind && "Blind"].filter(Boolean).join(" · ");
  worklist.start(rows);
}, (error) => showError(error.message));
