// The list of a run's documents, or of a table's rows. Users' text only ever goes in as text.
//
// An entry has an `id`, a `quote`, and perhaps: `labels` and how `sure` the model is, `flags`, a
// `truth`, a `segment`, the `text` to search in place of the quote, a `rank` to sort by, and `has`,
// which maps each choice that applies (a theme, say) to a quotation and its strength.
"use strict";

const PAGE_SIZE = 25;
const QUOTED = 200; // characters of a text shown around a match
const Z_95 = 1.959964;
const CHOSEN = { theme: "Only those with the theme", mistakes: "Only mistakes pushed by", recurring: "Only those with" };
const $ = (selector) => document.querySelector(selector);
const copyOf = (template) => $(template).content.firstElementChild.cloneNode(true);
const list = $(".cw-entries");
const fields = [...document.querySelectorAll(".cw-filters [name]")];
const choices = new Map([...document.querySelectorAll("[data-key]")].map((it) => [it.dataset.key, it]));
const batches = document.querySelectorAll("script[data-batch]");
const batchSize = Number($("#entries").dataset.batchSize);
const unpackedBatches = new Map();
const shared = JSON.parse($("#shared").textContent);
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

const plain = (text) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\u0300-\u036f\u00ad]/g, "")
    .replace(/[‘’ʼ`]/g, "'")
    .replace(/[“”„«»]/g, '"')
    .replace(/[‐-―−]/g, "-")
    .replace(/ς/g, "σ");

// A pattern for each word or quoted phrase. A number is not found inside a longer one.
function patternsOf(query) {
  const terms = [...plain(query).matchAll(/"([^"]*)"?|[^\s"]+/g)].map((it) => (it[1] ?? it[0]).trim());
  return terms.filter(Boolean).map((term) => {
    const source = term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    return new RegExp(/^\d+$/.test(term) ? `(?<!\\d)${source}(?!\\d)` : source, "g");
  });
}

// Where the patterns match, as [start, end] in the text as it is written, in order and apart.
function matchesIn(text, patterns) {
  if (!patterns.length) return [];
  const starts = [];
  const ends = [];
  let folded = "";
  for (const { 0: letter, index } of text.matchAll(/.[\u0300-\u036f]*/gsu)) {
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

// The address holds all that the reader has chosen, and the page is drawn from it.

const address = () => new URLSearchParams(location.hash.slice(1));

function remember(state, isNewStep = true) {
  history[isNewStep ? "pushState" : "replaceState"](null, "", new URL(`#${state}`, location.href));
}

function change(values, isKey = false) {
  const state = address();
  for (const [name, value] of Object.entries({ page: "", doc: "", ...values })) {
    if (value) state.set(name, value);
    else state.delete(name);
  }
  remember(state, !(isKey && isTyping));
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
  const state = address();
  for (const field of fields) {
    const value = state.get(field.name) ?? "";
    if (field.value !== value) field.value = value;
    if (field.selectedIndex < 0) field.selectedIndex = 0;
  }
  const choice = choices.has(state.get("with")) ? state.get("with") : "";
  $("#having").hidden = !choice;
  $("#having span").textContent = CHOSEN[choice.split("-")[0]] ?? "";
  $("#having bdi").textContent = choices.get(choice)?.textContent ?? "";

  const patterns = patternsOf($("#search").value);
  const matches = matching(choice, patterns);
  const opened = state.getAll("doc");
  const place = opened.length ? matches.findIndex((each) => each.name === opened.at(-1)) : -1;
  const wanted = place < 0 ? (parseInt(state.get("page")) || 1) - 1 : Math.floor(place / PAGE_SIZE);
  page = Math.max(Math.min(wanted, Math.ceil(matches.length / PAGE_SIZE) - 1), 0);
  const first = page * PAGE_SIZE;
  const shown = matches.slice(first, first + PAGE_SIZE);
  const count = (value) => value.toLocaleString("en");
  list.replaceChildren(...shown.map((it) => listed(it, choice, patterns, opened.includes(it.name))));
  $("#found").textContent = shown.length
    ? `${count(first + 1)}–${count(first + shown.length)} of ${count(matches.length)}`
    : `No listed ${list.id} match.`;
  $("#previous").disabled = page === 0;
  $("#next").disabled = first + PAGE_SIZE >= matches.length;
  return list.children[place - first];
}

function listed(entry, choice, patterns, isOpen) {
  const item = copyOf("#entry");
  const fill = (name, text) => (item.querySelector(`[data-${name}]`).textContent = text ?? "");
  fill("id", entry.id);
  fill("segment", entry.segment);
  fill("label", entry.labels?.join(", "));
  fill("sure", entry.sure);
  fill("quote", quoteOf(entry, choice, patterns));
  fill("truth", entry.truth && `true label: ${entry.truth}`);
  fill("flags", entry.flags?.join(", "));
  for (const each of item.querySelectorAll("[data-id], [data-quote]")) mark(each, patterns);
  const details = item.querySelector("details");
  details.addEventListener("toggle", () => open(entry, details.lastElementChild, patterns), { once: true });
  // A click, which a key makes too, comes at once; "toggle" would come late, and for our own changes.
  details.firstElementChild.addEventListener("click", () => {
    const state = address();
    if (details.open) state.delete("doc", entry.name);
    else state.append("doc", entry.name);
    if (page) state.set("page", page + 1);
    remember(state);
    isTyping = false;
  });
  details.open = isOpen;
  return item;
}

// Opening an entry

async function open(entry, place, patterns) {
  if (entry.values) return place.append(drawnRow(entry));
  const html = batchSize ? await renderedInAdvance(entry) : "";
  if (html) place.innerHTML = html;
  else place.textContent = entry.text || "No text.";
  for (const each of html ? place.querySelectorAll(".cw-text") : [place]) mark(each, patterns);
}

// A document's explanation was rendered, and escaped, by the same macros as a page of its own.
async function renderedInAdvance(entry) {
  const batch = Math.floor(entry.at / batchSize);
  if (!unpackedBatches.has(batch)) unpackedBatches.set(batch, unpack(batches[batch]));
  return (await unpackedBatches.get(batch))[entry.at % batchSize];
}

// Rows are too many to render in advance, so a row's numbers are put into a copy of the specimen.

const signed = new Intl.NumberFormat("en", {
  minimumFractionDigits: shared.decimals,
  maximumFractionDigits: shared.decimals,
  signDisplay: "exceptZero",
});
const number = (value) => signed.format(value).replace("-", "−");

function drawnRow(row) {
  const panel = copyOf("#specimen");
  const [note, reasons] = [panel.querySelector(".cw-note"), panel.querySelector("ol")];
  panel.querySelector("h2").textContent = row.verdict;
  note.append(row.note ?? "");
  note.hidden = !row.note;
  reasons.previousElementSibling.hidden = !row.reasons.length;
  const specimen = reasons.firstElementChild;
  reasons.replaceChildren(...row.reasons.map((reason) => drawnReason(specimen.cloneNode(true), reason)));
  fillWaterfall(panel.querySelector(".cw-fall"), row);
  return panel;
}

function drawnReason(item, [name, value, cause]) {
  const [ofName, ofCause] = item.querySelectorAll("bdi");
  ofName.textContent = name;
  ofCause.textContent = cause ?? "";
  ofCause.before(` (${number(value)})${cause === undefined ? "" : ": "}`);
  return item;
}

function fillWaterfall(chart, row) {
  const [first, specimen, last] = chart.children;
  const [base, score] = row.ends;
  let level = base;
  const steps = shared.groups
    .map(([name, columns], at) => ({ name, columns, value: row.values[at], margin: Z_95 * (row.stderr?.[at] ?? 0) }))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value))
    .map((step) => ({ ...step, start: level, end: (level += step.value) }));
  const ends = [base, ...steps.flatMap(({ end, margin }) => [end - margin, end + margin])];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (100 * (value - low)) / (high - low || 1);

  // `marks` maps a mark's class to the value where it stands, or to the two that it lies between.
  function fill(line, figure, start, marks) {
    line.querySelector(".cw-value").firstChild.data = number(figure);
    line.querySelector(".cw-plot").style.setProperty("--zero", `${place(start)}%`);
    for (const [kind, [from, to]] of Object.entries(marks)) {
      const { style } = line.querySelector(`.cw-${kind}`);
      style.left = `${place(Math.min(from, to ?? from))}%`;
      if (to !== undefined) style.width = `${Math.abs(place(to) - place(from))}%`;
    }
  }

  function drawnStep({ name, columns, value, margin, start, end }) {
    const line = specimen.cloneNode(true);
    fill(line, value, start, { onward: [end], bar: [start, end], whisker: [end - margin, end + margin] });
    const cell = ([column, at]) => `${column === name ? "" : `${column} = `}${row.cells[at] || "missing"}`;
    const [ofName, ofCells] = line.querySelectorAll("bdi");
    ofName.textContent = name;
    ofCells.textContent = columns.map(cell).join(", ");
    const isClear = Math.abs(value) > Math.max(margin, Math.abs(steps[0].value) / 1000); // as in ranking.py
    const direction = isClear ? (value > 0 ? "for" : "against") : "unclear";
    line.querySelector(".cw-bar").className = `cw-bar cw-bar-${direction}`;
    line.querySelector(".cw-value small").textContent = `${number(value - margin)} to ${number(value + margin)}`;
    if (!margin) for (const each of line.querySelectorAll(".cw-whisker, .cw-value small")) each.remove();
    return line;
  }

  fill(first, base, base, { onward: [base], level: [base] });
  fill(last, score, score, { level: [score] });
  specimen.replaceWith(...steps.map(drawnStep));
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
    field.addEventListener("input", () => change({ [field.name]: field.value }, field.name === "q"));
  }
  // The count beside a theme is of all its documents, so choosing it lets go of other filters.
  const unfiltered = Object.fromEntries(fields.map((field) => [field.name, ""]));
  for (const [choice, button] of choices) {
    button.addEventListener("click", () => toList({ with: choice, ...unfiltered }));
  }
  $("#having button").addEventListener("click", () => toList({ with: "" }));
  $("#previous").addEventListener("click", () => toList({ page: page > 1 ? page : "" }));
  $("#next").addEventListener("click", () => toList({ page: page + 2 }));
  $("#jump")?.addEventListener("click", () => ($("#list").scrollIntoView(), $("#search").focus()));
  addEventListener("popstate", () => {
    isTyping = false;
    draw()?.scrollIntoView();
  });
  const opened = draw();
  if (address().size) (opened ?? $("#list")).scrollIntoView();
});
