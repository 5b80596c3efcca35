// Every change goes into this log first, which is the browser's localStorage. An entry is one field
// of one slide: { slide, field, time, value, … }. Each has a key of its own that includes its time,
// so no tab ever writes over another's entry, or removes a newer one than it knows of.
const log = (() => {
  const SHELF = `wsimil ${settings.shelf} `;
  const entries = new Map(), unstored = new Set();
  const prefix = () => `${SHELF}${JSON.stringify(settings.reader.toLowerCase())} `;
  const keyOf = ({ slide, field, time }) => prefix() + JSON.stringify([slide, field, time]);

  function parsed(text) {
    try {
      const entry = JSON.parse(text);
      return entry.slide && entry.field && entry.time ? entry : null;
    } catch {
      return null;
    }
  }

  function stored(start) {
    try {
      return Object.keys(localStorage).filter((key) => key.startsWith(start)).map((key) => parsed(localStorage.getItem(key))).filter(Boolean);
    } catch {
      return [];
    }
  }

  // What the browser refuses to keep stays in memory, from where it can be sent or downloaded.
  function write(entry) {
    const key = keyOf(entry);
    entries.set(key, entry);
    try {
      localStorage.setItem(key, JSON.stringify(entry));
      unstored.delete(key);
    } catch {
      unstored.add(key);
    }
  }

  function remove(entry) {
    const key = keyOf(entry);
    if (entries.delete(key) && !unstored.delete(key)) localStorage.removeItem(key);
  }

  const isStored = (entry) => !unstored.has(keyOf(entry));

  return {
    remove, isStored,
    // `onEntry` is given what is there, and later what other tabs add or remove.
    open(onEntry) {
      addEventListener("storage", ({ key, oldValue, newValue }) => {
        const entry = key?.startsWith(prefix()) && parsed(newValue ?? oldValue);
        if (!entry) return;
        if (newValue) entries.set(key, entry);
        else entries.delete(key);
        onEntry(entry);
      });
      for (const entry of stored(prefix())) entries.set(keyOf(entry), entry);
      entries.forEach((entry) => onEntry(entry));
    },
    add(entry) {
      write(entry);
      const replaced = (each) => each.slide === entry.slide && each.field === entry.field && each.time < entry.time;
      for (const each of [...entries.values()].filter(replaced)) if (isStored(entry) || !isStored(each)) remove(each);
    },
    markDownloaded: (entry) => write({ ...entry, downloaded: true }),
    all: () => [...entries.values()].sort((a, b) => a.time - b.time),
    readers: () => [...new Set(stored(SHELF).map((entry) => entry.reader))],
  };
})();
