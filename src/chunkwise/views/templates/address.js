// How every page keeps the reader's place, so that reload, Back and a copied link show the same view.
"use strict";

// A place is a flat object. Only the names in `linked` go in the address, as strings: ids, numbers
// and choices. Any other name, such as a search, stays in the tab's history, so nothing typed can
// leak through a link. `onMove` is called when the reader moves by Back, Forward or a link.
function keepPlace(linked, onMove) {
  // A frame, such as a notebook's, shares its host's history, and must leave that alone.
  const isFramed = window !== window.top;
  const isSet = ([, value]) => value !== undefined && value !== null && value !== "";
  const isLinked = ([name]) => linked.includes(name);
  const named = (hash) => Object.fromEntries([...new URLSearchParams(hash.slice(1))].filter(isLinked));
  const link = (values) => `#${new URLSearchParams(Object.entries(values).filter(isSet).filter(isLinked))}`;
  const read = () => ({ ...history.state, ...named(location.hash) });
  let now = read();

  function write(method, changes) {
    const whole = { ...now, ...changes };
    const typed = Object.fromEntries(Object.entries(whole).filter(isSet).filter((it) => !isLinked(it)));
    now = { ...typed, ...named(link(whole)) };
    try {
      if (!isFramed) history[method](typed, "", link(whole));
    } catch {
      // Browsers refuse too many steps a second. The page goes on, and the next step catches up.
    }
  }

  addEventListener("popstate", () => onMove((now = read())));
  document.addEventListener("click", (event) => {
    const hash = event.target.closest('a[href^="#"]')?.getAttribute("href");
    if (!isFramed || !hash || event.defaultPrevented) return;
    event.preventDefault(); // in a frame, the link would lead to the host's own page
    onMove((now = named(hash)));
  });
  return {
    get now() { return now; },
    go: (changes) => write("pushState", changes), // a step that Back undoes; "" or null removes a name
    amend: (changes) => write("replaceState", changes), // no new step, as for each key of a search
    link, // the href of a place
  };
}

// What a tab keeps whatever its place, such as a draft. It lasts until the tab is closed.
const tabStorage = {
  get(name) {
    try {
      return JSON.parse(sessionStorage.getItem(name));
    } catch {
      return null; // a sandboxed page has no storage
    }
  },
  // Return whether it was kept: the storage may be full, or forbidden.
  set(name, value) {
    try {
      sessionStorage.setItem(name, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  },
};

