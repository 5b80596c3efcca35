// Opening slides, and keeping the page true to the answers.
const SLOW_OPENING_MS = 4000, REOPEN_MS = 2000;
let openings = 0, revealing = false;

function showProblem(message) {
  $("problem").hidden = !message;
  $("problem").firstElementChild.textContent = message;
}

function showStatus() {
  const { text, warning = "" } = saving.status();
  $("saved").textContent = pen.hasCorners() && !warning ? "Outline not finished" : text;
  $("saved").classList.toggle("warning", Boolean(warning));
  $("unsaved").hidden = !warning;
  $("unsaved").firstElementChild.textContent = warning;
  $("undo").disabled = !(now.doing === "drawing" ? pen.hasCorners() : answers.canUndo());
}

// Called after every entry, whether from this tab or another.
function answersChanged(key) {
  if (now.doing === "starting") return;
  const row = worklist.rowOf(key);
  if (row) {
    saving.changed(key);
    showAnswersOf(row);
  }
  showStatus();
}

// Called with what the source now says of a slide. A late reply must not hide a result again.
function rowChanged({ reading, ...fresh }) {
  const row = worklist.rowOf(fresh.key);
  if (!row) return;
  answers.learnReading(row, reading);
  if (row.hidden || !fresh.hidden) Object.assign(row, fresh, now.doing === "failed" && row === now.row && { problem: row.problem });
  showAnswersOf(row);
}

function showAnswersOf(row) {
  worklist.update(row);
  if (row !== now.row) return;
  panel.showAnswers();
  if (now.slide?.hidden && !revealing && saving.hasAnswer(row)) {
    revealing = true;
    load();
  }
}

// Fetch the open slide. One that is on the screen already, without its result, stays in place.
async function load() {
  const { row } = now, mine = ++openings;
  const slow = setTimeout(() => { if (mine === openings) showProblem("The slide is slow to open. The viewer may be busy, or out of reach."); }, SLOW_OPENING_MS);
  let found;
  try {
    found = await source.slide(row);
  } catch (error) {
    if (mine === openings) failed(error, mine);
    return;
  } finally {
    clearTimeout(slow);
  }
  if (mine !== openings) return;
  const keepView = Boolean(now.slide), slide = { maps: [], regions: [], strips: [], ...found, earlier: [] };
  if (!keepView) now.doing = "browsing";
  rowChanged({ key: row.key, hidden: slide.hidden, ...found.row, reading: found.reading, problem: "" });
  if (!slide.hidden) {
    row.regions = slide.regions.map((each) => each.id);
    const judged = new Map(["verdict", "note"].flatMap((kind) => answers.listed(row, kind)));
    slide.earlier = [...judged].filter(([id]) => !row.regions.includes(id)).map(([, entry]) => entry.region);
  }
  now.slide = slide;
  showProblem("");
  stage.show({ keepView });
  overlay.show();
  panel.show();
  showAnswersOf(row);
}

function failed(error, opening) {
  const { row } = now;
  if (!now.slide) now.doing = "failed";
  if (!now.slide && !error.passing) row.problem ||= "cannot be opened";
  worklist.update(row);
  showProblem(error.message);
  if (error.passing) setTimeout(() => { if (opening === openings) load(); }, REOPEN_MS);
}

function openSlide(row) {
  const before = now.row;
  Object.assign(now, { doing: "loading", row, slide: null, region: null });
  revealing = false;
  if (row !== before) document.activeElement.closest("textarea")?.blur();
  stage.clear();
  overlay.show();
  panel.show();
  showProblem("");
  for (const each of [before, row]) worklist.update(each);
  worklist.reveal();
  document.querySelector("aside").scrollTop = 0;
  answers.see(row);
  showStatus();
  load();
}

function go(row) {
  worklist.drawer(false);
  if (!row || (row === now.row && now.doing !== "failed")) return;
  if (location.hash !== `#${row.place}`) history.pushState(null, "", `#${row.place}`);
  openSlide(row);
}

function undo() {
  if (!answers.canUndo()) return say("There is nothing to undo.");
  const { row, field, undone } = answers.undo();
  const what = { answer: "answer", flagged: "flag" }[field] ?? answers.partsOf(field)[0];
  if (!undone) say(`The ${what} on ${row.slide_id} was changed elsewhere since, and stays.`);
  else say(`Undone: the last change to ${field.includes(" ") ? "a" : "the"} ${what} on ${row.slide_id}.`);
  if (undone && row !== now.row) go(row);
}

async function tryAgain() {
  await source.reconnect();
  saving.flush();
  if (!$("gaps").hidden) stage.redraw();
  if (!$("problem").hidden) load();
}

const rowInAddress = () => (location.hash ? worklist.at(Number(location.hash.slice(1))) : null);

async function start() {
  await source.identify();
  $("reader").textContent = [settings.reader && `Reader: ${settings.reader}`, settings.blind && "Blind"].filter(Boolean).join(" · ");
  // The log is read first, so that an entry which another tab is saving is in it or in the rows.
  log.open((entry) => {
    answers.learn(entry);
    answersChanged(entry.slide);
  });
  let rows;
  while (!rows) {
    rows = await source.rows().catch((error) => {
      showProblem(error.message);
      return new Promise((resolve) => setTimeout(resolve, REOPEN_MS));
    });
  }
  worklist.start(rows);
  const row = rowInAddress() ?? worklist.whereTheyStopped();
  history.replaceState(null, "", `#${row.place}`);
  openSlide(row);
  saving.start();
}
