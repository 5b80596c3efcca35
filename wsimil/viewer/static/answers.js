// All that the reader has said, as the latest entry of each field. The page shows nothing else.
// The fields are answer, note, flagged, "mark <id>", and a region's "verdict <id>" and "note <id>".
// Of `first` and `seen` the earliest counts. review/readings.py merges by the same rules.
const answers = (() => {
  const known = new Map(), history = [];
  const NEVER = new Date(0).toISOString();
  const partsOf = (field) => /^(\S+) ?(.*)$/s.exec(field).slice(1);
  const fieldsOf = (slide) => known.get(slide) ?? known.set(slide, new Map()).get(slide);
  const entryOf = (row, field) => fieldsOf(row.key).get(field);
  const isSaid = (entry) => entry.field !== "seen";
  const latest = (row) => Math.max(row.latest ?? 0, ...[...fieldsOf(row.key).values()].filter(isSaid).map((each) => each.time));

  function learn(entry) {
    const fields = fieldsOf(entry.slide), old = fields.get(entry.field);
    const earliestCounts = ["first", "seen"].includes(entry.field);
    if (!old || (earliestCounts ? entry.time <= old.time : entry.time >= old.time)) {
      fields.set(entry.field, { ...entry, region: entry.region ?? old?.region });
    }
  }

  // Take in a reading in the form that the results folder has.
  function learnReading(row, { first, seen, answer, note, flagged, marks = {}, regions = {} } = {}) {
    const found = { first, answer, note, flagged, seen: seen && { time: seen, value: true } };
    for (const [id, mark] of Object.entries(marks)) found[`mark ${id}`] = mark;
    for (const [id, { region, time, ...said }] of Object.entries(regions)) {
      found[`verdict ${id}`] = { region, value: said.verdict, time };
      found[`note ${id}`] = { region, value: said.note, time: said.note_time ?? time };
    }
    for (const [field, entry] of Object.entries(found)) {
      if (entry) learn({ ...entry, slide: row.key, field, time: Date.parse(entry.time) });
    }
  }

  function value(row, field) {
    const entry = entryOf(row, field), isOfEarlierPrediction = entry?.of && entry.of !== row.judged;
    const unset = { note: "", flagged: false }[partsOf(field)[0]] ?? null;
    return isOfEarlierPrediction ? unset : entry?.value ?? unset;
  }

  // Returns [id, entry] for each mark, or each region's verdict or note, that is not empty.
  const listed = (row, kind) => [...fieldsOf(row.key).values()]
    .filter((entry) => entry.value && entry.field.startsWith(`${kind} `))
    .map((entry) => [partsOf(entry.field)[1], entry]);

  // A new entry follows all that are known, even those from a clock that was ahead.
  function record(row, fields, value, more = {}) {
    const time = Math.max(Date.now(), latest(row) + 1, (entryOf(row, "seen")?.time ?? 0) + 1);
    for (const field of fields) {
      const entry = { slide: row.key, scan: row.scan, reader: settings.reader, field, value, time, ...more };
      log.add(entry);
      learn(entry);
    }
    answersChanged(row.key);
  }

  const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

  // Letters that are typed in one go are undone together.
  function edit(row, field, after, { typing = false, ...more } = {}) {
    const before = value(row, field), last = history.at(-1);
    if (isSame(before, after)) return;
    if (typing && last?.typing && last.row === row && last.field === field && last.after === before) last.after = after;
    else history.push({ row, field, before, after, typing, more });
    const isFirst = field === "answer" && row.hidden && !entryOf(row, "first");
    record(row, isFirst ? ["first", field] : [field], after, more);
  }

  // Returns the edit, and whether it was undone. It is not, if another tab has changed that field.
  function undo() {
    const last = history.pop(), undone = isSame(value(last.row, last.field), last.after);
    if (undone) record(last.row, [last.field], last.before, last.more);
    return { ...last, undone };
  }

  function blindAnswer(row) {
    const first = entryOf(row, "first");
    return first && !(entryOf(row, "seen")?.time < first.time) ? first.value : null;
  }

  // Download entries, oldest first, as the file that review/returned.py reads.
  function download(entries) {
    const readings = {};
    for (const { slide, scan, field, value, of, region, time: at } of entries) {
      const reading = (readings[slide] ??= { scan, regions: {}, marks: {} });
      const [kind, id] = partsOf(field), time = new Date(at).toISOString();
      if (kind === "seen") reading.seen ??= time;
      else if (kind === "first") reading.first ??= { value, time };
      else if (kind === "mark") reading.marks[id] = { value, time };
      else if (!id) reading[kind] = { value, time, of };
      else {
        reading.regions[id] ??= { region, verdict: null, time: NEVER, note: "", note_time: NEVER };
        Object.assign(reading.regions[id], kind === "note" ? { note: value, note_time: time } : { verdict: value, time });
      }
    }
    const { format, model_key, topic, origin, reader, pack = "viewer" } = settings;
    const file = new Blob([JSON.stringify({ format, model_key, topic, origin, reader, readings })], { type: "application/json" });
    const short = (text) => [...text].slice(0, 24).join("");
    const name = ["answers", short(topic.column ?? topic.task), pack, short(reader), new Date().toISOString().slice(0, 19)];
    make("a", "", { href: URL.createObjectURL(file), download: `${name.join(" ").replace(/[^\p{L}\p{N}]+/gu, "-")}.json` }).click();
  }

  return {
    learn, learnReading, value, listed, latest, edit, undo, blindAnswer, download, partsOf, isSaid,
    has: (row, field) => Boolean(entryOf(row, field)),
    // In a blind review: whether the reader had been shown a result before any blind answer.
    wasSeen: (row) => !blindAnswer(row) && (Boolean(entryOf(row, "seen")) || !row.hidden),
    see(row) {
      if (row.key && !row.hidden && !entryOf(row, "seen") && !entryOf(row, "first")) record(row, ["seen"], true);
    },
    canUndo: () => history.length > 0,
    stopTyping() {
      if (history.length) history.at(-1).typing = false;
    },
  };
})();
