// In a pack, the log is all there is. Each entry records whether a downloaded file has it.
// See also sending.js.
const saving = (() => {
  const own = () => log.all().filter((entry) => worklist.rowOf(entry.slide));
  const inNoFile = () => own().filter((entry) => answers.isSaid(entry) && !entry.downloaded);
  const isAtRisk = () => !inNoFile().every(log.isStored);

  function status() {
    if (isAtRisk()) return { text: "Not saved", warning: "This browser keeps nothing. Press Save answers before you close it." };
    if (inNoFile().length) return { text: "Kept in this browser" };
    return { text: own().some(answers.isSaid) ? "Downloaded: send the file back" : "" };
  }

  return {
    status, isAtRisk,
    start() {},
    flush() {},
    changed(slide) {
      const row = worklist.rowOf(slide);
      if (row?.hidden) rowChanged(source.row(slide));
    },
    download() {
      const entries = own();
      answers.download(entries);
      entries.filter((entry) => !entry.downloaded).forEach(log.markDownloaded);
    },
    hasAnswer: (row) => answers.has(row, "answer"),
  };
})();
