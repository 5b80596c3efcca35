// Edits are sent one after another. One that fails stays in the queue, and says so, until it is saved.
// An edit is { row, what, send }. Those with the same `what` replace each other while they wait.
const saving = (() => {
  const waiting = [], history = [];
  let running = null, count = 0;

  function showUnsaved(message) {
    $("unsaved").hidden = !message;
    $("unsaved").firstElementChild.textContent = message;
  }

  async function work() {
    let refused = "";
    $("saved").textContent = "Saving…";
    while (waiting.length) {
      const edit = waiting[0];
      try {
        const row = await edit.send();
        waiting.shift();
        rowSaved(edit.row, row);
      } catch (error) {
        refused = `A change to ${edit.row.slide_id} was not saved. ${error.message}`;
        if (!error.final) break;
        waiting.shift();
      }
    }
    $("saved").textContent = refused ? "Not saved" : source.savedText();
    $("unsaved").lastElementChild.textContent = waiting.length ? "Try again" : "Close";
    showUnsaved(refused);
    running = null;
  }

  function flush() {
    if (waiting.length) running ??= Promise.resolve().then(work);
    return running;
  }

  const isSame = (a, b) => a?.row === b.row && a.what === b.what;

  function queue(edit) {
    // An answer is never replaced, since the first one may be the blind one.
    if (waiting.length > 1 && isSame(waiting.at(-1), edit) && edit.what !== "answer") waiting.pop();
    waiting.push(edit);
    count += 1;
    $("saved").textContent = "Saving…";
    flush();
  }

  $("unsaved").lastElementChild.onclick = () => (waiting.length ? flush() : showUnsaved(""));
  addEventListener("beforeunload", (event) => { if (waiting.length) event.preventDefault(); });

  return {
    flush,
    count: () => count,
    // `back` is the `send` that undoes the edit. A note's letters are undone together.
    edit({ back, typing, ...edit }) {
      if (!(typing && isSame(history.at(-1), edit))) history.push({ ...edit, send: back });
      $("undo").disabled = false;
      queue(edit);
    },
    // Returns the row of the slide that was changed.
    undo() {
      const edit = history.pop();
      $("undo").disabled = !history.length;
      if (edit) queue(edit);
      return edit?.row;
    },
  };
})();
