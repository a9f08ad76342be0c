"use strict";

const PAGE_SIZE = 25;
const $ = (selector) => document.querySelector(selector);
const blocks = document.querySelectorAll("script[data-block]");
const blockSize = Number($("#index").dataset.blockSize);
const unpackedBlocks = new Map();
let documents = [];
let matches = [];
let page = 0;
let recurring = null; // the key of the recurring chunk that documents must have

async function unpack(element) {
  const text = atob(element.textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

const plain = (text) => text.normalize("NFC").toLowerCase().replace(/\s+/g, " ");

function filter() {
  const query = plain($("#search").value).trim();
  const label = $("#label").selectedIndex ? $("#label").value : null;
  const flag = $("#flag").value;
  matches = documents.filter(
    (each) =>
      (label === null || each.label === label) &&
      (!flag || each.flags.includes(flag)) &&
      (recurring === null || each.keys.includes(recurring)) &&
      (!query || (each.searched ??= plain(`${each.id} ${each.text}`)).includes(query)),
  );
  show(0);
}

function show(number) {
  page = number;
  const first = page * PAGE_SIZE;
  const shown = matches.slice(first, first + PAGE_SIZE);
  const count = (value) => value.toLocaleString("en");
  $("#documents").replaceChildren(...shown.map(row));
  $("#found").textContent = shown.length
    ? `${count(first + 1)}–${count(first + shown.length)} of ${count(matches.length)}`
    : "No documents match.";
  $("#previous").disabled = page === 0;
  $("#next").disabled = first + PAGE_SIZE >= matches.length;
}

function row(entry) {
  const item = $("#row").content.firstElementChild.cloneNode(true);
  const fill = (name, text) => (item.querySelector(`[data-${name}]`).textContent = text ?? "");
  fill("id", entry.id);
  fill("label", entry.label);
  fill("sure", entry.sure);
  fill("quote", entry.quote);
  fill("truth", entry.truth && `true label: ${entry.truth}`);
  fill("flags", entry.flags.join(", "));
  const details = item.querySelector("details");
  details.addEventListener("toggle", () => open(entry, details.lastElementChild), { once: true });
  return item;
}

async function open(entry, place) {
  const block = Math.floor(entry.at / blockSize);
  if (!unpackedBlocks.has(block)) unpackedBlocks.set(block, unpack(blocks[block]));
  // Rendered, and escaped, by the same templates as a page of its own.
  const html = (await unpackedBlocks.get(block))[entry.at % blockSize];
  if (html) place.innerHTML = html;
  else place.textContent = entry.text || "No text.";
}

function chooseRecurring(button) {
  recurring = button && Number(button.dataset.key);
  $("#having").hidden = !button;
  $("#having bdi").textContent = button?.textContent ?? "";
  filter();
  $("#list").scrollIntoView();
}

function turn(pages) {
  show(page + pages);
  $("#list").scrollIntoView();
}

unpack($("#index")).then((entries) => {
  documents = entries.map((entry, at) => ({ ...entry, at }));
  $("#filters").addEventListener("input", filter);
  $("#previous").addEventListener("click", () => turn(-1));
  $("#next").addEventListener("click", () => turn(1));
  $("#having button").addEventListener("click", () => chooseRecurring(null));
  for (const button of document.querySelectorAll("[data-key]")) {
    button.addEventListener("click", () => chooseRecurring(button));
  }
  filter();
});
