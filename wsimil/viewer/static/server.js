// Where the page gets its slides, under `wsimil view`. See also pack.js.
const source = (() => {
  const GIVE_UP_MS = 20_000;
  let token = new URLSearchParams(location.search).get("token");
  const pathOf = ({ index, key = "" }, path) => `slides/${index}${path}?slide=${key}&`;
  const address = (row, path) => `${pathOf(row, path)}token=${token}`;
  const passing = (message) => Object.assign(new Error(message), { passing: true });

  // A viewer that was started again has a new token. See access.py.
  async function renewToken(salt) {
    const bytes = (text) => new TextEncoder().encode(text);
    const key = await crypto.subtle.importKey("raw", bytes(settings.secret), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
    const signed = new Uint8Array(await crypto.subtle.sign("HMAC", key, bytes(`${settings.port} ${salt}`)));
    const renewed = Array.from(signed.slice(0, 16), (byte) => byte.toString(16).padStart(2, "0")).join("");
    if (renewed === token) return;
    token = renewed;
    history.replaceState(null, "", `?token=${token}${location.hash}`);
    stage.redraw();
  }

  async function reach(path, options) {
    const tried = token, answer = await fetch(`${path}token=${tried}`, options);
    const salt = answer.status === 403 && answer.headers.get("Wsimil-Salt");
    if (salt) await renewToken(salt);
    return salt && token !== tried ? fetch(`${path}token=${token}`, options) : answer;
  }

  async function ask(path, options) {
    const noAnswer = () => { throw passing("The viewer does not answer. If it has stopped, start it again."); };
    const answer = await reach(path, options).catch(noAnswer);
    if (answer.ok) return answer.json().catch(noAnswer);
    const { error } = await answer.json().catch(() => ({}));
    if (!error && answer.status === 403) throw passing("Another review is served here now. Start this one again.");
    throw Object.assign(new Error(error ?? answer.statusText), { final: [400, 404, 413].includes(answer.status) });
  }

  // Send one entry of the log, and return its slide's new row.
  async function save({ slide, field, value, of, region, time: at }, index = 0) {
    const [kind, id] = answers.partsOf(field), time = new Date(at).toISOString();
    const change = kind === "mark" ? { marks: { [id]: value } } : { [kind === "first" ? "answer" : kind]: value, of };
    const [method, path] = region ? ["PUT", `/regions/${encodeURIComponent(id)}`] : ["PATCH", "/reading"];
    const body = JSON.stringify({ ...change, region, time }), headers = { "Content-Type": "application/json" };
    const options = { method, headers, body, signal: AbortSignal.timeout(GIVE_UP_MS) };
    return (await ask(pathOf({ index, key: slide }, path), options)).row;
  }

  function squares(row, { bounds }, path, className) {
    const minNativeZoom = Math.min(0, Math.floor(Math.log2(512 / Math.max(bounds[2], bounds[3]))));
    const options = { ...ZOOMS, minNativeZoom, maxNativeZoom: 0, bounds: boundsOf(bounds), className, token: () => token };
    return L.tileLayer(`${pathOf(row, `/${path}/{z}/{x}/{y}`)}token={token}`, options);
  }

  // A link is made when it is used, since the token and the open slide change.
  for (const link of document.querySelectorAll("#exports a")) {
    const { file } = link.dataset;
    link.onpointerenter = link.onfocus = link.onclick = () => {
      link.href = link.id === "geojson" ? address(now.row, `/${file}`) : `${file}?token=${token}`;
    };
  }

  return {
    save,
    identify: async () => {},
    rows: () => ask("slides?"),
    slide: (row) => ask(pathOf(row, "")),
    reconnect: () => reach("static/viewer.css?", { method: "HEAD" }).catch(() => {}),
    tissue: (row, slide) => squares(row, slide, "tissue", "tissue"),
    heat: (row, slide, kind) => squares(row, slide, `maps/${kind}`),
    tile: (row, slide, tile) => make("img", "", { alt: "", src: address(row, `/tiles/${tile.row}`) }),
    valuePrefix: "",
    downsampleAt: () => 1,
    values: (row, slide, x, y) => ask(pathOf(row, `/values/${x}/${y}`)),
  };
})();
