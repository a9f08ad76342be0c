// Placing the workbench's view, which the server draws in parts. It follows workbench_frame.js.
let placed = [];  // each part's HTML
let currentChunk = null;  // the name of the one row of the chart that Tab stops at

const partsOf = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;
const chosenStatement = () => $("view").querySelector("[name=statement]:checked");

// A part that has not changed is left alone, so new values close no list that the reader has open.
function paint(html) {
  const view = $("view"), parts = [...partsOf(html).children];
  const focused = view.contains(document.activeElement) && document.activeElement;
  const folds = () => [...view.querySelectorAll("summary")];
  const unfolded = folds().filter((it) => it.parentElement.open).map((it) => it.textContent);
  const statements = () => view.querySelector(".cw-statements");
  const scrolled = statements()?.scrollTop, earlier = placed;

  placed = parts.map((it) => it.outerHTML);
  if (placed.length !== earlier.length) view.replaceChildren(...parts);
  else parts.forEach((part, at) => placed[at] === earlier[at] || view.children[at].replaceWith(part));
  $("intro").hidden = Boolean(version?.asked);

  for (const each of folds()) each.parentElement.open = unfolded.includes(each.textContent);
  statements()?.scrollTo(0, scrolled);
  chooseRow();
  if (!focused || focused.isConnected) return;
  const same = focused.name === "statement" ? chosenStatement() : $(focused.id);
  (same ?? $(`hide-${focused.dataset.at}`) ?? $("result")).focus({ preventScroll: true });
}

// Tab stops at one row of the chart and the arrows move among them, so what follows is near.
function chooseRow() {
  const rows = [...document.querySelectorAll("#chunks > li")];
  const current = rows.find((it) => it.dataset.chunk === currentChunk) ?? rows[0];
  for (const row of rows) for (const each of row.querySelectorAll("button")) each.tabIndex = row === current ? 0 : -1;
}

function bringIntoView() {
  const { top } = $("result").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) $("result").scrollIntoView();
}

$("view").addEventListener("focusin", ({ target }) => {
  currentChunk = target.closest("#chunks > li")?.dataset.chunk ?? currentChunk;
  chooseRow();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const row = target.closest("#chunks > li, #documents > button");
  if (!row || (key !== "ArrowDown" && key !== "ArrowUp")) return;
  event.preventDefault();
  const step = (it) => (key === "ArrowDown" ? it.nextElementSibling : it.previousElementSibling);
  let next = step(row);
  while (next?.disabled) next = step(next);
  if (next) ($(`${target.id.split("-")[0]}-${next.dataset.at}`) ?? next.querySelector("button") ?? next).focus();
});

