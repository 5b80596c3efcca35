// Where the page gets its slides, in a pack. See also server.js.
const source = (() => {
  function bytesOf(text) {
    const letters = atob(text), bytes = new Uint8Array(letters.length);
    for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
    return bytes;
  }

  const unzip = (text) => new Response(new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  let packed = [];

  function rowOf({ prediction, ...row }) {
    const hidden = settings.blind && !saving.hasAnswer(row);
    return { ...row, hidden, ...(hidden ? {} : prediction) };
  }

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
    const found = await unzip(described), { hidden } = row;
    // Where the sharp fields lie would give the model's regions away.
    const pictures = found.pictures
      .map((each, at) => ({ ...each, file: files[at] }))
      .filter((each) => !hidden || each.kind !== "result");
    await Promise.all(pictures.map(async (each) => { each.image = await createImageBitmap(new Blob([bytesOf(each.file)])); }));
    const { maps = [], regions = [], strips = [], rasters, subjects } = hidden ? {} : await unzip(result);
    const samples = pictures.filter((each) => each.kind === "sample");
    if (samples.length) strips.push({ title: "Fields across the tissue, at full resolution", tiles: samples });
    pictures.sort((a, b) => b.downsample - a.downsample);
    return { ...found, hidden, maps, regions, strips, rasters, subjects, pictures };
  }

  // Return a canvas of the square at (x, y) that is `span` level-0 pixels wide.
  function paint(pictures, x, y, span, smooth) {
    const canvas = make("canvas", "", { width: 256, height: 256 }), scale = 256 / span;
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingEnabled: smooth, imageSmoothingQuality: "medium" });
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
      const { pictures, smooth } = this.options, wholeIsEnough = span / 256 >= pictures[0].downsample;
      return paint(wholeIsEnough ? pictures.slice(0, 1) : pictures, x * span, y * span, span, smooth);
    },
  });
  const layer = (slide, pictures, smooth) => new Pictures({ ...ZOOMS, bounds: boundsOf(slide.bounds), pictures, smooth, className: smooth ? "tissue" : "" });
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
    slide, heat, values,
    identify: reader.identify,
    async rows() {
      packed = await unzip(settings.rows);
      return packed.map(rowOf);
    },
    row: (key) => rowOf(packed.find((each) => each.key === key)),
    reconnect: async () => {},
    valuePrefix: "≈ ", // a value is one of 255 steps
    tissue: (row, slide) => layer(slide, slide.pictures, true),
    tile: (row, slide, { box: [x, y, edge] }) => paint(slide.pictures, x, y, edge, true),
    downsampleAt: (slide, x, y) => (slide.pictures.findLast((each) => holds(each.box, x, y)) ?? slide.pictures[0]).downsample,
  };
})();
