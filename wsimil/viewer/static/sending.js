// Under `wsimil view`, an entry leaves the log when the server has it. See also keeping.js.
// Each slide's entries are sent by themselves, so one that fails holds up no other slide's.
const saving = (() => {
  const SLOW_MS = 4000, AGAIN_MS = 1500;
  const askedAt = new Map(), failures = new WeakMap();
  const unsaved = () => log.all().filter(answers.isSaid);
  const isRefused = (entry) => failures.get(entry)?.final;

  async function send(slide) {
    const next = () => log.all().find((entry) => entry.slide === slide && !isRefused(entry));
    for (let entry = next(); entry; entry = next()) {
      askedAt.set(slide, Date.now());
      try {
        const row = await source.save(entry, worklist.rowOf(slide)?.index);
        log.remove(entry);
        rowChanged(row);
      } catch (error) {
        failures.set(entry, error);
        if (!error.final) break;
      }
    }
    askedAt.delete(slide);
    showStatus();
  }

  function flush() {
    for (const slide of new Set(log.all().map((entry) => entry.slide))) if (!askedAt.has(slide)) send(slide);
  }

  // Returns why some changes are not saved, if they have failed or are overdue.
  function trouble(entries) {
    const slides = new Set(entries.map((entry) => entry.slide));
    const failure = log.all().filter((entry) => slides.has(entry.slide)).map((entry) => failures.get(entry)).find(Boolean);
    const isSlow = [...slides].some((slide) => Date.now() - askedAt.get(slide) > SLOW_MS);
    return failure?.message ?? (isSlow ? "The viewer does not answer." : "");
  }

  function status() {
    const entries = unsaved(), cause = trouble(entries);
    if (!cause) return { text: entries.length ? "Saving…" : "Saved" };
    const changes = entries.filter((entry) => entry.field !== "first");
    const names = [...new Set(entries.map((entry) => worklist.rowOf(entry.slide)?.slide_id ?? "an earlier scan"))];
    const slides = names.length > 4 ? `${names.length} slides` : names.join(", ");
    const what = changes.length > 1 ? `${changes.length} changes to ${slides} are` : `A change to ${slides} is`;
    const kept = entries.every(log.isStored) ? "This browser keeps unsaved changes." : "Do not close this page.";
    return { text: "Not saved", warning: `${what} not saved. ${cause} ${kept}` };
  }

  return {
    status, flush,
    start() {
      flush();
      setInterval(() => { flush(); showStatus(); }, AGAIN_MS);
    },
    changed(slide) {
      if (!askedAt.has(slide)) send(slide);
    },
    // The server will never take what it has refused, so the file is then the only copy.
    download() {
      answers.download(log.all());
      log.all().filter(isRefused).forEach(log.remove);
      say("Give the downloaded file to `wsimil verdicts`.");
    },
    isAtRisk: () => unsaved().length > 0,
    hasAnswer: (row) => answers.has(row, "answer") && !log.all().some((entry) => entry.slide === row.key && entry.field === "first"),
  };
})();
