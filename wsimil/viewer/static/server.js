// Where the page gets its slides and saves its answers, under `wsimil view`. See also pack.js.
const source = (() => {
  const address = (row, path) => `slides/${row.index}${path}${location.search}`;

  async function ask(url, options) {
    const answer = await fetch(url, options).catch(() => {
      throw new Error("The viewer has stopped. Start it again, and open its new link.");
    });
    if (answer.ok) return answer.json();
    const { error = answer.statusText } = await answer.json().catch(() => ({}));
    throw Object.assign(new Error(error), { final: [400, 404, 413].includes(answer.status) });
  }

  async function send(method, url, value) {
    const headers = { "Content-Type": "application/json" };
    return (await ask(url, { method, headers, body: JSON.stringify(value) })).row;
  }

  function squares(row, { bounds }, path) {
    const minNativeZoom = Math.min(0, Math.floor(Math.log2(512 / Math.max(bounds[2], bounds[3]))));
    const options = { ...ZOOMS, minNativeZoom, maxNativeZoom: 0, bounds: boundsOf(bounds) };
    return L.tileLayer(address(row, `/${path}/{z}/{x}/{y}`), options);
  }

  return {
    rows: () => ask(`slides${location.search}`),
    slide(row) {
      $("geojson")?.setAttribute("href", address(row, "/verdicts.geojson"));
      return ask(address(row, ""));
    },
    tissue: (row, slide) => squares(row, slide, "tissue"),
    heat: (row, slide, kind) => squares(row, slide, `maps/${kind}`),
    tile: (row, slide, tile) => make("img", "", { alt: "", src: address(row, `/tiles/${tile.row}`) }),
    valuePrefix: "",
    downsampleAt: () => 1,
    values: (row, slide, x, y) => ask(address(row, `/values/${x}/${y}`)),
    // These two return the slide's new row.
    saveRegion: (row, region, said) => send("PUT", address(row, `/regions/${region.id}`), said),
    saveReading: (row, change) => send("PATCH", address(row, "/reading"), change),
    savedText: () => "Saved",
  };
})();
