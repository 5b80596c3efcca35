// Who is reading a pack. A computer may be shared, so each new tab asks, and offers no name.
const reader = (() => {
  const lettersOf = (name) => name.normalize("NFD").toLowerCase().replace(/[^\p{L}\p{N}]/gu, "");

  // Returns a name that has answers here, if the typed one has none and is spelt nearly the same.
  function nearly(typed) {
    const known = log.readers();
    return known.some((name) => name.toLowerCase() === typed.toLowerCase()) ? null : known.find((name) => lettersOf(name) === lettersOf(typed));
  }

  function ask() {
    $("who").showModal();
    $("who").onclose = () => $("who").showModal();
    $("name").oninput = () => { $("similar").hidden = true; };
    return new Promise((resolve) => {
      const take = (name) => {
        $("who").onclose = null;
        $("who").close();
        resolve(name);
      };
      $("who").firstElementChild.onsubmit = (event) => {
        event.preventDefault();
        const typed = wellFormed($("name").value).normalize().trim().replace(/\s+/g, " "), similar = nearly(typed);
        if (!similar || !$("similar").hidden) return take(typed);
        $("similar").hidden = false;
        $("similar").lastElementChild.textContent = `Go on as ${similar}`;
        $("similar").lastElementChild.onclick = () => take(similar);
      };
    });
  }

  return {
    async identify() {
      if (settings.reader) return;
      settings.reader = choices.get("reader") || await ask();
      choices.set("reader", settings.reader);
      $("other-reader").hidden = false;
    },
    change() {
      choices.set("reader", "");
      history.replaceState(null, "", location.href.split("#")[0]);
      location.reload();
    },
  };
})();
