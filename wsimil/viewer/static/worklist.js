// The list of slides. It is filtered and sorted only when asked, so it holds still under the reader.
const worklist = (() => {
  const isOpen = (row) => !row.failed && !row.answer;
  const first = (wanted) => (a, b) => Boolean(wanted(b)) - Boolean(wanted(a));
  const SHOW = {
    "All": () => true,
    "Unreviewed": isOpen,
    "Flagged": (row) => row.flagged,
    "Wrong, by the label": (row) => row.wrong,
    "Least certain fifth": (row) => row.certainty != null && row.certainty <= uncertainUpTo,
  };
  const SORT = {
    "As listed": () => 0,
    "Unreviewed first": first(isOpen),
    "Least certain first": (a, b) => (a.certainty ?? 2) - (b.certainty ?? 2),
    "Wrong first": first((row) => row.wrong),
    "Flagged first": first((row) => row.flagged),
  };
  const items = new Map();
  let rows = [], listed = [], uncertainUpTo = 0;

  function lineOf(row) {
    const parts = [
      row.answer ? `✓ ${row.answer}` : "",
      row.flagged ? "⚑" : "",
      row.hidden ? "" : row.failed ? row.headline : `model: ${row.headline}`,
      row.regions ? `${row.marked}/${row.regions} marked` : "",
      row.warnings?.length ? "⚠" : "",
    ];
    return parts.filter(Boolean).join(" · ") || "not reviewed";
  }

  function itemOf(row) {
    const item = listItem(row.slide_id, lineOf(row), row === now.row, () => go(row));
    item.firstElementChild.classList.toggle("done", Boolean(row.answer));
    items.set(row, item);
    return item;
  }

  function list() {
    const wanted = $("filter").value.toLowerCase();
    const certainties = rows.map((row) => row.certainty).filter((each) => each != null).sort((a, b) => a - b);
    uncertainUpTo = certainties[Math.ceil(certainties.length / 5) - 1];
    listed = rows
      .filter((row) => SHOW[$("show").value](row) && `${row.slide_id} ${lineOf(row)}`.toLowerCase().includes(wanted))
      .sort(SORT[$("sort").value]);
    items.clear();
    $("worklist").replaceChildren(...listed.map(itemOf));
    $("none-listed").hidden = listed.length > 0;
  }

  function update(row) {
    const old = items.get(row), focused = old?.contains(document.activeElement);
    old?.replaceWith(itemOf(row));
    if (focused) items.get(row).firstElementChild.focus();
    const max = rows.filter((each) => !each.failed).length, value = rows.filter((each) => each.answer).length;
    Object.assign($("progress").firstElementChild, { max, value });
    $("progress").lastElementChild.textContent = value === max ? `All ${max} reviewed` : `${value} of ${max} reviewed`;
    $("next-open").disabled = !rows.some((each) => each !== now.row && isOpen(each));
  }

  const drawer = (open) => { $("show-list").ariaExpanded = open; };
  const reveal = () => items.get(now.row)?.scrollIntoView({ block: "nearest" });

  function go(row) {
    drawer(false);
    if (!row || row === now.row) return;
    history.pushState(null, "", `#${rows.indexOf(row)}`);
    openSlide(row);
  }

  // The next in the list, or else any that the filter leaves out.
  function openAfter(row) {
    const at = listed.indexOf(row);
    return [...listed.slice(at + 1), ...listed, ...rows].find((each) => each !== row && isOpen(each));
  }

  function whereTheyStopped() {
    const last = rows.reduce((best, row) => ((row.time ?? 0) > (best?.time ?? 0) ? row : best), null);
    return (last && isOpen(last) ? last : openAfter(last)) ?? last ?? rows[0];
  }

  const inAddress = () => (location.hash ? rows[Number(location.hash.slice(1))] : null);

  $("show").append(...Object.keys(SHOW).map((name) => new Option(name)));
  $("sort").append(...Object.keys(SORT).map((name) => new Option(name)));
  $("filter").oninput = $("show").onchange = $("sort").onchange = list;
  $("show-list").onclick = () => { drawer($("show-list").ariaExpanded !== "true"); reveal(); };
  $("map").addEventListener("pointerdown", () => drawer(false));
  addEventListener("hashchange", () => { if (inAddress() && inAddress() !== now.row) openSlide(inAddress()); });

  return {
    update, reveal, go,
    start(found) {
      rows = found;
      list();
      const row = inAddress() ?? whereTheyStopped();
      history.replaceState(null, "", `#${rows.indexOf(row)}`);
      openSlide(row);
    },
    step: (by) => go(listed[listed.includes(now.row) ? listed.indexOf(now.row) + by : 0]),
    nextOpen: () => go(openAfter(now.row)),
  };
})();
