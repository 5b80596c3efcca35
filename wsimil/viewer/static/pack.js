// Where the page gets its slides and saves its answers, in a pack. See also server.js.
// A reading has the form of `Reading` in outputs/readings.py.
const source = (() => {
  const bytesOf = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const unzip = (text) => new Response(new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  let packed = [];

  // The reader, and their answers

  const unstored = new Map(); // what the browser refused to keep can still be downloaded
  const keyOf = (name) => `wsimil ${settings.model_key} ${settings.reader.toLowerCase()} ${name}`;

  function recall(key, storage = "localStorage") {
    try {
      return unstored.get(key) ?? JSON.parse(window[storage].getItem(key));
    } catch {
      return null;
    }
  }

  function keep(key, value, storage = "localStorage") {
    try {
      window[storage].setItem(key, JSON.stringify(value));
      unstored.delete(key);
      return true;
    } catch {
      unstored.set(key, value);
      return false;
    }
  }

  // A computer may be shared, so each new tab asks.
  async function askName() {
    settings.reader = recall("wsimil reader", "sessionStorage");
    while (!settings.reader) {
      $("name").value = recall("wsimil reader") ?? "";
      $("who").returnValue = "";
      $("who").showModal();
      await new Promise((resolve) => $("who").addEventListener("close", resolve, { once: true }));
      if ($("who").returnValue) settings.reader = $("name").value.normalize().trim().replace(/\s+/g, " ");
    }
    for (const storage of ["localStorage", "sessionStorage"]) keep("wsimil reader", settings.reader, storage);
    $("other-reader").hidden = false;
    $("other-reader").onclick = () => {
      keep("wsimil reader", null, "sessionStorage");
      location.replace(location.pathname);
    };
  }

  const readingOf = (row) => recall(keyOf(row.key)) ?? { regions: {}, marks: {} };
  const isHidden = (reading) => settings.blind && !reading.answer;

  function latestOf({ answer, note, flagged, regions, marks }) {
    const entries = [answer, note, flagged, ...Object.values(regions), ...Object.values(marks)];
    return Math.max(0, ...entries.filter(Boolean).map((entry) => Date.parse(entry.time)));
  }

  function rowOf({ key, slide_id, prediction }) {
    const reading = readingOf({ key }), hidden = isHidden(reading);
    const marked = Object.values(reading.regions).filter((each) => each.verdict).length;
    const own = { answer: reading.answer?.value, flagged: reading.flagged?.value, time: latestOf(reading) };
    return { key, slide_id, hidden, ...own, ...(hidden ? {} : { ...prediction, marked }) };
  }

  function save(row, edit) {
    const reading = readingOf(row);
    edit(reading, new Date(Math.max(Date.now(), latestOf(reading) + 1)).toISOString());
    keep(keyOf(row.key), reading);
    return rowOf(packed.find((each) => each.key === row.key));
  }

  function saveReading(row, { marks = {}, ...values }) {
    return save(row, (reading, time) => {
      const unseen = isHidden(reading) && !Object.keys(reading.regions).length;
      if (unseen && values.answer) reading.first = { value: values.answer, time };
      for (const [name, value] of Object.entries(values)) reading[name] = { value, time };
      for (const [id, value] of Object.entries(marks)) reading.marks[id] = { value, time };
    });
  }

  const sentKey = () => keyOf(`sent ${packed.length} ${packed[0].key} ${packed.at(-1).key}`);
  const latestOfAll = () => Math.max(0, ...packed.map((row) => latestOf(readingOf(row))));
  const allSent = () => latestOfAll() <= (recall(sentKey()) ?? 0);
  const inDanger = () => packed.some((row) => unstored.has(keyOf(row.key))) && !allSent();

  function savedText() {
    if (allSent()) return latestOfAll() ? "Downloaded: send the file back" : "";
    return inDanger() ? "This browser keeps nothing: press Save answers before you close it" : "Kept in this browser";
  }

  $("send").onclick = () => {
    const all = packed.map((row) => [row.key, readingOf(row)]);
    const readings = Object.fromEntries(all.filter(([, reading]) => latestOf(reading)));
    const { model_key, reader } = settings;
    const file = new Blob([JSON.stringify({ format: 1, model_key, reader, readings })], { type: "application/json" });
    const name = `answers ${reader} ${new Date().toISOString().slice(0, 16)}`.replace(/[^\p{L}\p{N}]+/gu, "-");
    make("a", "", { href: URL.createObjectURL(file), download: `${name}.json` }).click();
    keep(sentKey(), latestOfAll());
    $("saved").textContent = savedText();
  };
  addEventListener("beforeunload", (event) => { if (inDanger()) event.preventDefault(); });

  // Slides and their pictures

  // The page runs while the rest of the file still loads. A slide's last line is a full stop.
  async function linesOf(row) {
    for (;;) {
      const lines = $(`slide-${row.key}`)?.textContent.split(/\r?\n/);
      if (lines?.pop() === ".") return lines;
      if (document.readyState !== "loading") throw new Error("This file is cut short. Ask for it again.");
      await new Promise((resolve) => setTimeout(resolve, 30));
    }
  }

  async function slide(row) {
    const [described, result, ...files] = await linesOf(row);
    const found = await unzip(described), reading = readingOf(row), hidden = isHidden(reading);
    // Where the sharp fields lie would give the model's regions away.
    const pictures = found.pictures
      .map((each, at) => ({ ...each, file: files[at] }))
      .filter((each) => !hidden || each.kind !== "result");
    for (const each of pictures) each.image = make("img", "", { src: `data:image/webp;base64,${each.file}` });
    await Promise.all(pictures.map(({ image }) => new Promise((resolve) => { image.onload = image.onerror = resolve; })));
    const { maps = [], regions = [], strips = [], rasters } = hidden ? {} : await unzip(result);
    const samples = pictures.filter((each) => each.kind === "sample");
    if (samples.length) strips.push({ title: "Fields across the tissue, at full resolution", tiles: samples });
    const marks = Object.entries(reading.marks).filter(([, mark]) => mark.value);
    const said = ({ verdict = null, note = "" } = {}) => ({ verdict, note });
    return {
      ...found, maps, strips, rasters,
      pictures: pictures.sort((a, b) => b.downsample - a.downsample),
      regions: regions.map((each) => ({ ...each, ...said(reading.regions[each.id]), packed: each })),
      first: reading.first?.value,
      answer: reading.answer?.value ?? null,
      note: reading.note?.value ?? "",
      flagged: reading.flagged?.value ?? false,
      marks: Object.fromEntries(marks.map(([id, mark]) => [id, mark.value])),
    };
  }

  // Return a canvas of the square at (x, y) that is `span` level-0 pixels wide.
  function paint(pictures, x, y, span, smooth) {
    const canvas = make("canvas", "", { width: 256, height: 256 }), scale = 256 / span;
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingEnabled: smooth, imageSmoothingQuality: "high" });
    for (const { image, box: [left, top, width, height] } of pictures) {
      const across = width / image.width, down = height / image.height;
      // Whole pixels of the picture, with a margin, so that neighbouring squares meet without a seam.
      const x0 = Math.max(0, Math.floor((x - left) / across) - 2), y0 = Math.max(0, Math.floor((y - top) / down) - 2);
      const columns = Math.min(image.width, Math.ceil((x + span - left) / across) + 2) - x0;
      const rows = Math.min(image.height, Math.ceil((y + span - top) / down) + 2) - y0;
      if (columns <= 0 || rows <= 0) continue;
      const place = [left + x0 * across - x, top + y0 * down - y, columns * across, rows * down];
      context.drawImage(image, x0, y0, columns, rows, ...place.map((length) => length * scale));
    }
    return canvas;
  }

  const Pictures = L.GridLayer.extend({
    createTile({ x, y, z }) {
      const span = 256 / 2 ** z;
      return paint(this.options.pictures, x * span, y * span, span, this.options.smooth);
    },
  });
  const layer = (slide, pictures, smooth) => new Pictures({ ...ZOOMS, bounds: boundsOf(slide.bounds), pictures, smooth });
  const stepsOf = (raster) => (raster.bytes ??= bytesOf(raster.steps));
  const holds = ([left, top, width, height], x, y) => x >= left && y >= top && x < left + width && y < top + height;

  function heat(row, slide, kind) {
    const raster = slide.rasters[kind], [width, height] = raster.size;
    const colours = new Uint32Array(bytesOf(raster.colours).buffer);
    const pixels = new Uint8ClampedArray(Uint32Array.from(stepsOf(raster), (step) => colours[step]).buffer);
    const image = make("canvas", "", { width, height });
    image.getContext("2d").putImageData(new ImageData(pixels, width), 0, 0);
    return layer(slide, [{ image, box: raster.box }], false);
  }

  async function values(row, slide, x, y) {
    return Object.fromEntries(slide.maps.flatMap(({ kind, title, low, high }) => {
      const raster = slide.rasters[kind], [left, top, width] = raster.box, cell = width / raster.size[0];
      const step = stepsOf(raster)[Math.floor((y - top) / cell) * raster.size[0] + Math.floor((x - left) / cell)];
      return holds(raster.box, x, y) && step < 255 ? [[title, low + (high - low) * step / 254]] : [];
    }));
  }

  return {
    async rows() {
      packed = await unzip(settings.rows);
      if (!settings.reader) await askName();
      $("saved").textContent = savedText();
      return packed.map(rowOf);
    },
    slide, heat, values, saveReading, savedText,
    valuePrefix: "≈ ", // a value is one of 255 steps
    tissue: (row, slide) => layer(slide, slide.pictures, true),
    tile: (row, slide, { box: [x, y, edge] }) => paint(slide.pictures, x, y, edge, true),
    downsampleAt: (slide, x, y) => (slide.pictures.findLast((each) => holds(each.box, x, y)) ?? slide.pictures[0]).downsample,
    saveRegion: (row, region, said) => save(row, (reading, time) => {
      reading.regions[region.id] = { region: region.packed, ...said, time };
    }),
  };
})();
