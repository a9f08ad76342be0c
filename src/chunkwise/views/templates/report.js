"use strict";

const PAGE_SIZE = 25;
const QUOTED = 200; // characters of a text shown around a match
const FIELDS = { q: "#search", label: "#label", show: "#flag" }; // by their names in the address
const CHOSEN = { theme: "Only those with the theme", mistakes: "Only mistakes pushed by", recurring: "Only those with" };
const $ = (selector) => document.querySelector(selector);
const blocks = document.querySelectorAll("script[data-block]");
const blockSize = Number($("#index").dataset.blockSize);
const choices = new Map([...document.querySelectorAll("[data-key]")].map((it) => [it.dataset.key, it]));
const unpackedBlocks = new Map();
let documents = [];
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
  const quote = entry.has[choice]?.[0] || entry.quote;
  const absent = patterns.filter((pattern) => plain(quote).search(pattern) < 0);
  const [first] = matchesIn(entry.text, absent);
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
  const [query, label, flag] = Object.values(FIELDS).map((selector) => $(selector).value);
  const id = plain(query).trim();
  const isNamed = (each) => id !== "" && (each.plainId ??= plain(each.id)) === id;
  const says = (each, pattern) => (each.searched ??= plain(`${each.id}\n${each.text}`)).search(pattern) >= 0;
  const push = (each) => each.has[choice]?.[1] ?? 0;
  return documents
    .filter((each) => (!label || each.labels?.includes(label)) && (!flag || each.flags.includes(flag)))
    .filter((each) => (!choice || choice in each.has) && patterns.every((it) => says(each, it)))
    .sort((a, b) => isNamed(b) - isNamed(a) || push(b) - push(a));
}

function draw() {
  const state = address();
  for (const [name, selector] of Object.entries(FIELDS)) {
    const field = $(selector);
    if (field.value !== (state.get(name) ?? "")) field.value = state.get(name) ?? "";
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
  $("#documents").replaceChildren(...shown.map((it) => row(it, choice, patterns, opened.includes(it.name))));
  $("#found").textContent = shown.length
    ? `${count(first + 1)}–${count(first + shown.length)} of ${count(matches.length)}`
    : "No documents match.";
  $("#previous").disabled = page === 0;
  $("#next").disabled = first + PAGE_SIZE >= matches.length;
  return $("#documents").children[place - first];
}

function row(entry, choice, patterns, isOpen) {
  const item = $("#row").content.firstElementChild.cloneNode(true);
  const fill = (name, text) => (item.querySelector(`[data-${name}]`).textContent = text ?? "");
  fill("id", entry.id);
  fill("label", entry.labels?.join(", "));
  fill("sure", entry.sure);
  fill("quote", quoteOf(entry, choice, patterns));
  fill("truth", entry.truth && `true label: ${entry.truth}`);
  fill("flags", entry.flags.join(", "));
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

async function open(entry, place, patterns) {
  const block = Math.floor(entry.at / blockSize);
  if (!unpackedBlocks.has(block)) unpackedBlocks.set(block, unpack(blocks[block]));
  // Rendered, and escaped, by the same templates as a page of its own.
  const html = (await unpackedBlocks.get(block))[entry.at % blockSize];
  if (html) place.innerHTML = html;
  else place.textContent = entry.text || "No text.";
  for (const each of html ? place.querySelectorAll(".cw-text") : [place]) mark(each, patterns);
}

function toList(values) {
  change(values);
  $("#list").scrollIntoView();
}

unpack($("#index")).then((entries) => {
  const copies = new Map(); // ids may repeat, but the address must name one document
  documents = entries.map((entry, at) => {
    copies.set(entry.id, (copies.get(entry.id) ?? 0) + 1);
    return { ...entry, at, name: copies.get(entry.id) > 1 ? `${entry.id}\t${copies.get(entry.id)}` : entry.id };
  });
  for (const [name, selector] of Object.entries(FIELDS)) {
    $(selector).addEventListener("input", () => change({ [name]: $(selector).value }, name === "q"));
  }
  // The count beside a theme is of all its documents, so choosing it lets go of other filters.
  for (const [choice, button] of choices) {
    button.addEventListener("click", () => toList({ with: choice, q: "", label: "", show: "" }));
  }
  $("#having button").addEventListener("click", () => toList({ with: "" }));
  $("#previous").addEventListener("click", () => toList({ page: page > 1 ? page : "" }));
  $("#next").addEventListener("click", () => toList({ page: page + 2 }));
  $("#jump").addEventListener("click", () => ($("#list").scrollIntoView(), $("#search").focus()));
  addEventListener("popstate", () => {
    isTyping = false;
    draw()?.scrollIntoView();
  });
  const opened = draw();
  if (address().size) (opened ?? $("#list")).scrollIntoView();
});
