// Rows are too many to render in advance, so a row's numbers are put into a copy of the specimen.
// This follows list.js, which calls drawnRow.

const Z_95 = 1.959964;
const shared = JSON.parse($("#shared").textContent);
const signed = new Intl.NumberFormat("en", {
  minimumFractionDigits: shared.decimals,
  maximumFractionDigits: shared.decimals,
  signDisplay: "exceptZero",
});
const number = (value) => signed.format(value).replace("-", "−");
const lastDigits = (value) => Number(signed.format(value).replace(/[,.]/g, "")); // 1.25 gives 125
const least = number(10 ** -shared.decimals).slice(1);

function drawnRow(row) {
  const panel = copyOf("#specimen");
  const [note, reasons] = [panel.querySelector(".cw-note"), panel.querySelector("ol")];
  panel.querySelector("h2").textContent = row.verdict;
  note.append(row.note ?? "");
  note.hidden = !row.note;
  const [lead, ifNone] = [reasons.previousElementSibling, reasons.nextElementSibling];
  const change = ifNone.nextElementSibling;
  (row.reasons.length ? ifNone : lead).remove();
  if (row.recourse) change.querySelector("bdi").textContent = row.recourse;
  else change.remove();
  const specimen = reasons.firstElementChild;
  reasons.replaceChildren(...row.reasons.map((reason) => drawnReason(specimen.cloneNode(true), reason)));
  const chart = panel.querySelector(".cw-fall");
  fillWaterfall(chart, row);
  const [base, score] = row.ends;
  const sum = [base, ...row.values].reduce((total, value) => total + lastDigits(value), 0);
  if (sum === lastDigits(score)) chart.nextElementSibling.remove(); // the words on rounding
  return panel;
}

function drawnReason(item, [name, value, tags, cause]) {
  const [ofName, ofCause] = item.querySelectorAll("bdi");
  ofName.textContent = name;
  ofCause.textContent = cause ?? "";
  const isolated = (text) => Object.assign(document.createElement("bdi"), { textContent: text });
  const size = lastDigits(value) ? number(value) : `under ${least}`;
  ofCause.before(" (", ...tags.flatMap((tag) => [isolated(tag), ", "]), `${size})${cause === undefined ? "" : ": "}`);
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
  if (shared.cutoff !== null) ends.push(shared.cutoff);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (100 * (value - low)) / (high - low || 1);

  // `marks` maps a mark's class to the value where it stands, or to the two that it lies between.
  function fill(line, figure, start, marks) {
    line.querySelector(".cw-value").firstChild.data = number(figure);
    line.querySelector(".cw-plot").style.setProperty("--zero", `${place(start)}%`);
    if (shared.cutoff !== null) marks.cutoff = [shared.cutoff];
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
  last.querySelector(".cw-value small").textContent = row.chance ?? "";
  specimen.replaceWith(...steps.map(drawnStep));
}
