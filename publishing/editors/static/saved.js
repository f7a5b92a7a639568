// The reader's work, kept in the browser. Each answer has its own key, so two tabs lose nothing.

const VERSION = 1;
const PREFIX = `squared-relu ${location.pathname.replace(/\.html$/, "")} `;

function read(text) {
  try {
    const entry = JSON.parse(text);
    return entry.version === VERSION ? entry : {};
  } catch {
    return {};
  }
}

export function load(name) {
  try {
    return read(localStorage.getItem(PREFIX + name));
  } catch {
    return {};
  }
}

/** Whether it was saved. A browser's storage can be full, or switched off. */
export function save(name, entry) {
  try {
    localStorage.setItem(PREFIX + name, JSON.stringify({ version: VERSION, ...entry }));
    return true;
  } catch {
    return false;
  }
}

/** Empty every entry of this page. Other tabs follow an empty entry, and not a removed one. */
export function clear() {
  try {
    for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) save(key.slice(PREFIX.length), {});
  } catch {
    // Storage is switched off, so it holds nothing.
  }
}

/** Call `take` with what another tab saves, also if that was while this page slept in the history. */
export function follow(name, take) {
  addEventListener("storage", (event) => event.key === PREFIX + name && event.newValue && take(read(event.newValue)));
  addEventListener("pageshow", (event) => event.persisted && take(load(name)));
}
