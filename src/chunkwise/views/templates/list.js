// The list of a run's documents, or of a table's rows. Users' text only ever goes in as text.
//
// An entry has an `id`, a `quote`, and perhaps: `labels` and how `sure` the model is, `flags`, a
// `truth`, a `segment`, the `text` to search in place of the quote, a `rank` to sort by, and `has`,
// which maps each choice that applies (a theme, say) to a quotation and its strength.

const PAGE_SIZE = 25;
const QUOTED = 200; // characters of a text shown around a match
const CHOSEN = { theme: "Only those with the theme", mistakes: "Only mistakes pushed by", recurring: "Only those with", changed: "Only decisions that change without" };
const $ = (selector) => document.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const list = $(".cw-entries");
const fields = [...document.querySelectorAll(".cw-filters [name], #whole")];
const unfiltered = Object.fromEntries(fields.map((field) => [field.name, ""]));
const choices = new Map([...document.querySelectorAll("[data-key]")].map((it) => [it.dataset.key, it]));
const batches = document.querySelectorAll("script[data-batch]");
const batchSize = Number($("#entries").dataset.batchSize);
const unpackedBatches = new Map();
const linked = ["doc", "page", "with", ...fields.map((it) => it.name).filter((it) => it !== "q")];
const place = keepPlace(linked, () => ((isTyping = false), show()));
let entries = [];
let page = 0;
let isTyping = false; // one search is one step back, however many keys it took

async function unpack(element) {
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

// Searching

// Accents, and the vowel marks of Arabic and Hebrew. Other scripts' marks make another word.
const OPTIONAL = /[\u0300-\u036f\u00ad\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u200c\u200d]/g;
const IN_A_WORD = "[\\p{L}\\p{M}\\p{N}]";

const plain = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(OPTIONAL, "")
    .replace(/[‘’ʼ`]/g, "'")
    .replace(/[“”„«»]/g, '"')
    .replace(/[‐-―−]/g, "-")
    .replace(/ς/g, "σ");

// A pattern for each word or quoted phrase. A number is not found inside a longer one.
function patternsOf(query, isWhole) {
  const terms = [...plain(query).matchAll(/"([^"]*)"?|[^\s"]+/g)].map((it) => (it[1] ?? it[0]).trim());
  return terms.filter(Boolean).map((term) => {
    const source = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    const edge = isWhole ? IN_A_WORD : /^\d+$/.test(term) ? "\\d" : "";
    return new RegExp(edge ? `(?<!${edge})${source}(?!${edge})` : source, "gu");
  });
}

// Where the patterns match, as [start, end] in the text as it is written, in order and apart.
function matchesIn(text, patterns) {
  if (!patterns.length) return [];
  const starts = [];
  const ends = [];
  let folded = "";
  for (const { 0: letter, index } of text.matchAll(/.\p{M}*/gsu)) {
    folded += /^[ -_a-~]$/.test(letter) ? letter.toLowerCase() : plain(letter);
    while (starts.length < folded.length) starts.push(index), ends.push(index + letter.length);
  }
  const spans = patterns
    .flatMap((pattern) => [...folded.matchAll(pattern)])
    .map((match) => [starts[match.index], ends[match.index + match[0].length - 1]])
    .sort((a, b) => a[0] - b[0]);
  const apart = [];
  for (const [start, end] of spans) {
    if (start <= apart.at(-1)?.[1]) apart.at(-1)[1] = Math.max(end, apart.at(-1)[1]);
    else apart.push([start, end]);
  }
  return apart;
}

// A match may run over several chunks, so it is marked in each text node that it touches.
function mark(element, patterns) {
  const spans = matchesIn(element.textContent, patterns);
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) nodes.push(walker.currentNode);
  let offset = 0;
  for (const node of nodes) {
    const [from, to] = [offset, (offset += node.length)];
    for (const [start, end] of spans.filter((it) => it[0] < to && it[1] > from).reverse()) {
      const range = new Range();
      range.setStart(node, Math.max(start, from) - from);
      range.setEnd(node, Math.min(end, to) - from);
      range.surroundContents(document.createElement("mark"));
    }
  }
}

function quoteOf(entry, choice, patterns) {
  const quote = entry.has?.[choice]?.[0] || entry.quote;
  const absent = patterns.filter((pattern) => plain(quote).search(pattern) < 0);
  const [first] = matchesIn(entry.text ?? "", absent);
  if (!first) return quote;
  const earliest = Math.max(first[0] - QUOTED / 2, 0);
  const start = earliest && earliest + entry.text.slice(earliest, first[0]).search(/(?<=\s)|$/);
  const end = Math.max(start + QUOTED, first[1]);
  const cut = entry.text.slice(start, end).toWellFormed();
  return `${start ? "…" : ""}${cut}${end < entry.text.length ? "…" : ""}`;
}

// The page is drawn from the reader's place. One entry is open at a time, so an address means one.

function change(values, isKey = false) {
  place[isKey && isTyping ? "amend" : "go"]({ page: "", doc: "", ...values });
  isTyping = isKey;
  draw();
}

function matching(choice, patterns) {
  const chosen = fields.filter((it) => it.dataset.field && it.value);
  const filters = chosen.filter((it) => it.dataset.field !== "rank").map((it) => [it.dataset.field, it.value]);
  const isByRank = filters.length < chosen.length;
  const id = plain($("#search").value).trim();
  const isNamed = (each) => id !== "" && (each.plainId ??= plain(each.id)) === id;
  const searched = (each) => (each.searched ??= plain(`${each.id}\n${each.segment ?? ""}\n${each.text ?? each.quote}`));
  const strength = (each) => (isByRank ? each.rank ?? -1e308 : each.has?.[choice]?.[1] ?? 0);
  return entries
    .filter((each) => filters.every(([field, value]) => each[field]?.includes(value)))
    .filter((each) => (!choice || choice in each.has) && patterns.every((it) => searched(each).search(it) >= 0))
    .sort((a, b) => isNamed(b) - isNamed(a) || strength(b) - strength(a));
}

function draw() {
  const state = place.now;
  for (const field of fields) {
    const value = state[field.name] ?? "";
    if (field.type === "checkbox") field.checked = Boolean(value);
    else if (field.value !== value) field.value = value;
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
  const choice = choices.has(state.with) ? state.with : "";
  $("#having").hidden = !choice;
  $("#having span").textContent = CHOSEN[choice.split("-")[0]] ?? "";
  $("#having bdi").textContent = choices.get(choice)?.textContent ?? "";

  const patterns = patternsOf($("#search").value, $("#whole").checked);
  const matches = matching(choice, patterns);
  const opened = matches.findIndex((each) => each.name === state.doc);
  if (opened < 0 && entries.some((each) => each.name === state.doc)) {
    place.amend({ with: "", ...unfiltered }); // a filter must not hide what a link names
    return draw();
  }
  $("#unknown").hidden = !state.doc || opened >= 0;
  $("#unknown bdi").textContent = state.doc ?? "";
  const wanted = opened < 0 ? (parseInt(state.page) || 1) - 1 : Math.floor(opened / PAGE_SIZE);
  page = Math.max(Math.min(wanted, Math.ceil(matches.length / PAGE_SIZE) - 1), 0);
  const first = page * PAGE_SIZE;
  const shown = matches.slice(first, first + PAGE_SIZE);
  const count = (value) => value.toLocaleString("en");
  list.replaceChildren(...shown.map((it) => listed(it, choice, patterns, it.name === state.doc)));
  $("#found").textContent = shown.length
    ? `${count(first + 1)}–${count(first + shown.length)} of ${count(matches.length)}`
    : `No listed ${list.id} match.`;
  $("#previous").disabled = page === 0;
  $("#next").disabled = first + PAGE_SIZE >= matches.length;
  return opened < 0 ? null : list.children[opened - first];
}

// Draw the page, and bring into view what its address names. Any other anchor is left to the browser.
function show() {
  const opened = draw();
  if (Object.keys(place.now).length) (opened ?? $("#list")).scrollIntoView();
}

// A browser goes by a text's first letter, which may belong to a foreign name.
function directionOf(text) {
  const count = (letters) => text.match(letters)?.length ?? 0;
  const leftward = count(/(?=\p{L})[\u0590-\u08ff\ufb1d-\ufefc]/gu);
  return leftward ? (2 * leftward >= count(/\p{L}/gu) ? "rtl" : "ltr") : "auto";
}

function listed(entry, choice, patterns, isOpen) {
  const item = copyOf("#entry");
  const fill = (name, text) => (item.querySelector(`[data-${name}]`).textContent = text ?? "");
  fill("id", entry.id);
  fill("segment", entry.segment);
  fill("label", entry.labels?.join(", "));
  fill("sure", entry.sure);
  const quote = fill("quote", quoteOf(entry, choice, patterns));
  item.querySelector("[data-quote]").dir = directionOf(quote);
  item.querySelector(".cw-tools a").href = place.link({ doc: entry.name });
  item.querySelector(".cw-tools button").addEventListener("click", () => print());
  fill("truth", entry.truth && `true label: ${entry.truth}`);
  fill("flags", entry.flags?.join(", "));
  for (const each of item.querySelectorAll("[data-id], [data-quote]")) mark(each, patterns);
  const details = item.querySelector("details");
  let filling;
  const fillOnce = () => (filling ??= open(entry, details.lastElementChild, patterns));
  // A click, which a key makes too, comes at once; "toggle" would come late, and for our own changes.
  details.firstElementChild.addEventListener("click", () => {
    fillOnce();
    const before = details.getBoundingClientRect().top;
    for (const other of list.querySelectorAll(":scope > li > [open]")) other.open = other === details;
    scrollBy(0, details.getBoundingClientRect().top - before); // the one that closed may be above
    place.go({ doc: details.open ? "" : entry.name, page: page ? page + 1 : "" });
    $("#unknown").hidden = true;
    isTyping = false;
  });
  details.open = isOpen;
  if (isOpen) fillOnce();
  return item;
}

// Opening an entry

async function open(entry, panel, patterns) {
  if (entry.values) return panel.append(drawnRow(entry));
  const html = batchSize ? await renderedInAdvance(entry) : "";
  if (html) panel.innerHTML = html;
  else Object.assign(panel, { textContent: entry.text || "No text.", dir: directionOf(entry.text ?? "") });
  for (const each of html ? panel.querySelectorAll(".cw-text") : [panel]) mark(each, patterns);
}

// A document's explanation was rendered, and escaped, by the same macros as a page of its own.
async function renderedInAdvance(entry) {
  const batch = Math.floor(entry.at / batchSize);
  if (!unpackedBatches.has(batch)) unpackedBatches.set(batch, unpack(batches[batch]));
  return (await unpackedBatches.get(batch))[entry.at % batchSize];
}

// Starting

function toList(values) {
  change(values);
  $("#list").scrollIntoView();
}

unpack($("#entries")).then((unpacked) => {
  const copies = new Map(); // ids may repeat, but the address must name one entry
  entries = unpacked.map((entry, at) => {
    copies.set(entry.id, (copies.get(entry.id) ?? 0) + 1);
    return { ...entry, at, name: copies.get(entry.id) > 1 ? `${entry.id}\t${copies.get(entry.id)}` : entry.id };
  });
  for (const field of fields) {
    const value = () => (field.type === "checkbox" && !field.checked ? "" : field.value);
    field.addEventListener("input", () => change({ [field.name]: value() }, field.name === "q"));
  }
  // The count beside a theme is of all its documents, so choosing it lets go of other filters.
  for (const [choice, button] of choices) {
    button.addEventListener("click", () => toList({ with: choice, ...unfiltered }));
  }
  $("#having button").addEventListener("click", () => toList({ with: "" }));
  $("#previous").addEventListener("click", () => toList({ page: page > 1 ? page : "" }));
  $("#next").addEventListener("click", () => toList({ page: page + 2 }));
  $("#jump")?.addEventListener("click", () => ($("#list").scrollIntoView(), $("#search").focus()));
  show();
});
