"use strict";

const PAGE_SIZE = 25;
const Z_95 = 1.959964;
const $ = (selector) => document.querySelector(selector);
const { groups, decimals } = JSON.parse($("#shared").textContent);
const rows = JSON.parse($("#data").textContent);
let matches = [];
let page = 0;

const folded = (text) => text.normalize("NFC").toLowerCase().trim();
const count = (value) => value.toLocaleString("en");
const signed = new Intl.NumberFormat("en", {
  minimumFractionDigits: decimals,
  maximumFractionDigits: decimals,
  signDisplay: "exceptZero",
});
const number = (value) => signed.format(value).replace("-", "−");
const named = (reason) => reason[0] + (reason[2] ? " (uncertain)" : "");
const quote = (row) => row.reasons?.map(named).join("; ") ?? row.note;

// Users' text only ever goes in as text.
function filled(template, texts) {
  const item = $(template).content.firstElementChild.cloneNode(true);
  for (const [name, text] of Object.entries(texts)) {
    item.querySelector(`[data-${name}]`).textContent = text ?? "";
  }
  return item;
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function choose() {
  const query = folded($("#search").value);
  const state = $("#state").selectedIndex ? $("#state").value : null;
  const searched = (row) => (row.searched ??= folded(`${row.id}\n${row.segment ?? ""}\n${quote(row)}`));
  matches = rows.filter((row) => (state ?? row.state) === row.state && searched(row).includes(query));
  if ($("#order").selectedIndex) matches.sort((a, b) => (b.rank ?? -1e308) - (a.rank ?? -1e308));
  // The id 7 comes before 17 and 70.
  if (query) matches.sort((a, b) => (folded(b.id) === query) - (folded(a.id) === query));
  list(0);
}

function list(wanted) {
  const first = (page = wanted) * PAGE_SIZE;
  const last = Math.min(first + PAGE_SIZE, matches.length);
  $("#rows").replaceChildren(...matches.slice(first, last).map(entry));
  const range = `${count(first + 1)}–${count(last)} of ${count(matches.length)}`;
  $("#found").textContent = last ? range : "No listed row matches.";
  $("#previous").disabled = !page;
  $("#next").disabled = last === matches.length;
}

function entry(row) {
  const { id, segment, state, level } = row;
  const item = filled("#entry", { id, segment, state, level, quote: quote(row) || "No reason" });
  const draw = () => item.querySelector(".cw-opened").append(opened(row));
  item.firstElementChild.addEventListener("toggle", draw, { once: true });
  return item;
}

function opened(row) {
  if (!row.values) return Object.assign(document.createElement("p"), { textContent: row.note });
  const verdict = row.verdict ?? `${row.state}: ${row.level}`;
  const panel = filled("#opened", { "verdict-line": verdict, note: row.note });
  panel.querySelector("[data-note]").hidden = !row.note;
  panel.querySelector("[data-lead]").hidden = !row.reasons.length;
  for (const reason of row.reasons) {
    const [name, value, , column, cell] = reason;
    const item = add(panel.querySelector("ol"), "li");
    add(add(item, "strong"), "bdi", { textContent: named(reason) });
    item.append(` (${number(value)})`);
    if (column === undefined) continue;
    item.append(": ");
    add(item, "bdi", { textContent: column === name ? cell : `${column} = ${cell}` });
  }
  panel.querySelector(".cw-fall").append(...waterfall(row));
  return panel;
}

function waterfall(row) {
  const [base, score] = row.ends;
  let level = base;
  const steps = groups
    .map(([name, columns], at) => ({ name, columns, value: row.values[at], margin: Z_95 * (row.stderr?.[at] ?? 0) }))
    .sort((a, b) => Math.abs(b.value) - Math.abs(a.value))
    .map((step) => ({ ...step, start: level, end: (level += step.value) }));
  const ends = [base, ...steps.flatMap(({ end, margin }) => [end - margin, end + margin])];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (100 * (value - low)) / (high - low || 1);

  function line(texts, start, marks) {
    const item = filled("#step", texts);
    const plot = item.querySelector(".cw-plot");
    plot.style.setProperty("--zero", `${place(start)}%`);
    for (const [className, from, to] of marks) {
      const { style } = add(plot, "span", { className });
      style.left = `${place(Math.min(from, to ?? from))}%`;
      if (to !== undefined) style.width = `${Math.abs(place(to) - place(from))}%`;
    }
    return item;
  }

  function drop({ name, columns, value, margin, start, end }) {
    const cell = ([column, at]) => `${column === name ? "" : `${column} = `}${row.cells[at] || "missing"}`;
    const interval = margin ? `${number(value - margin)} to ${number(value + margin)}` : "";
    const direction = Math.abs(value) <= margin ? "unclear" : value > 0 ? "for" : "against";
    const marks = [["cw-onward", end], [`cw-bar cw-bar-${direction}`, start, end]];
    if (margin) marks.push(["cw-whisker", end - margin, end + margin]);
    return line({ name, detail: columns.map(cell).join(", "), number: number(value), interval }, start, marks);
  }

  const first = { name: "Baseline", detail: "the background's average", number: number(base) };
  const last = { name: "Score", detail: "this row", number: number(score) };
  return [
    line(first, base, [["cw-onward", base], ["cw-level", base]]),
    ...steps.map(drop),
    line(last, score, [["cw-level", score]]),
  ];
}

for (const state of [...new Set(rows.map((row) => row.state))].sort()) {
  add($("#state"), "option", { value: state, textContent: state });
}
$("#filters").addEventListener("input", choose);
for (const [button, pages] of [["#previous", -1], ["#next", 1]]) {
  $(button).addEventListener("click", () => {
    list(page + pages);
    $("#list").scrollIntoView();
  });
}
choose();
