// The workbench for a table's rows. It follows address.js and workbench_frame.js. Each question
// carries all the cells, so the server keeps nothing and a restart loses nothing.
const TYPING = 250, SLOW = 1000;  // milliseconds
const MOST_VERSIONS = 50;
const form = $("applicant"), fields = [...form.querySelectorAll("[data-column]")];
const columnOf = (field) => JSON.parse(field.dataset.column);
const typed = () => fields.map((field) => field.value);
const fill = (values) => fields.forEach((field, at) => (field.value = values[at]));
const typical = typed();
const fresh = () => [{ number: 1, name: "The start", values: typical }];
let versions = fresh();  // the cells that were explained, each with its verdict
let made = 1;  // numbers are never used again, so that Back cannot lead to other cells
let current = 0;  // the version that the cells come from
let editing = null;  // the field whose edits still belong to the current version
let question = new AbortController();  // a reply to any but the latest is passed over
let timer = null;
let changes = {};  // that would get the cells on show approved
const tryButton = $("try");
// The address has only a version's number. The cells are this tab's own.
const place = keepPlace(["version"], () => {
  const at = versionInAddress();
  if (at !== current || !isAsKept()) restore(at);
});
const isAsKept = () => typed().every((value, at) => value === versions[current].values[at]);
const markVersion = (move) => move({ version: current ? versions[current].number : null });

function versionInAddress() {
  const wanted = place.now.version ?? "1", at = versions.findIndex((it) => String(it.number) === wanted);
  $("lost").hidden = at >= 0;
  if (at < 0) place.amend({ version: null });
  return Math.max(at, 0);
}

function cellOf(field) {
  const text = field.value.trim();
  if (field.tagName === "SELECT") return JSON.parse(text);
  if (!text) return null;
  // Any other way to write a number is left to the server, which reads it as in a file.
  const isPlain = "number" in field.dataset && /^-?\d+(\.\d+)?(e[-+]?\d+)?$/i.test(text);
  return isPlain && Number.isFinite(Number(text)) ? Number(text) : field.value;
}

const shownIn = (field) => field.selectedOptions?.[0].text ?? (field.value.trim() || "(missing)");

const remember = () => tabStorage.set(form.dataset.digest, { versions, made, current, values: typed() });

// A reload keeps the cells, even those that the model has not answered for yet.
function recall() {
  const kept = tabStorage.get(form.dataset.digest);
  if (kept?.made) ({ versions, made } = kept);
  current = versionInAddress();
  fill(kept?.made && kept.current === current ? kept.values : versions[current].values);
}

function showState(state, words) {
  $("result").dataset.state = state;
  $("status").textContent = words;
  $("outdated").hidden = state === "done" || !$("view").hasChildNodes();
  $("before").textContent = "";
  $("jump").textContent = state === "refused" ? "Go to it" : "Reasons";
  const focused = document.activeElement;
  $("stop").hidden = true;
  $("retry").hidden = state !== "failed";
  if (focused.hidden) ($("retry").hidden ? $("result") : $("retry")).focus({ preventScroll: true });
}

function markFault(column, message) {
  let marked = null;
  for (const field of fields) {
    const isBad = columnOf(field) === column;
    field.ariaInvalid = isBad ? "true" : null;
    $(`${field.id}-fault`).textContent = isBad ? message : "";
    if (isBad) marked = field;
  }
  return marked;
}

function listVersions(start) {
  // A verdict from before a restart may be another model's.
  const verdictOf = (version) => (version?.start === start && version.verdict) || "";
  const titles = versions.map((it) => [`${it.number}. ${it.name}`, verdictOf(it)].filter(Boolean).join(" → "));
  $("versions").replaceChildren(...titles.map((title) => new Option(title)));
  $("versions").selectedIndex = current;
  const earlier = versions.find((it) => it.number === versions[current].from);
  if (start && earlier && verdictOf(earlier)) $("before").textContent = `Before this change: ${earlier.verdict}`;
}

// Keep the cells as a version. Edits to one field make one version, until the field is left.
function keepVersion({ verdict, start }) {
  const values = typed(), differing = (it) => fields.filter((_, at) => values[at] !== it.values[at]);
  const changed = differing(versions[current]);
  if (changed.length) {
    const goesOn = changed.length === 1 && changed[0] === editing;
    const name = changed.map((it) => `${it.labels[0].textContent} = ${shownIn(it).slice(0, 40)}`).join(", ");
    const version = { name, values };
    if (goesOn) Object.assign(versions[current], version);
    else {
      versions.push({ ...version, number: ++made, from: versions[current].number });
      if (versions.length > MOST_VERSIONS) versions.splice(1, 1);
      current = versions.length - 1;
      markVersion(place.go);
      $("lost").hidden = true;
    }
    editing = changed.length === 1 && changed[0] === document.activeElement ? changed[0] : null;
  }
  Object.assign(versions[current], { verdict, start });
  listVersions(start);
  remember();
}

const folds = () => [...$("view").querySelectorAll("details")];
const nameOf = (fold) => (fold.querySelector("summary bdi") ?? fold.firstElementChild).textContent;

function draw(reply) {
  const hadFocus = document.activeElement === tryButton;
  $("view").innerHTML = reply.html;
  for (const fold of folds()) fold.open = place.now.opened?.includes(nameOf(fold));
  changes = reply.changes;
  tryButton.hidden = !Object.keys(changes).length;
  ($("recourse") ?? $("result")).append(tryButton);
  if (hadFocus) $("result").focus({ preventScroll: true });
  if (hadFocus) $("view").scrollIntoView();
}

function tryChanges() {
  if ($("result").dataset.state !== "done") return;  // they were for other cells
  for (const field of fields.filter((it) => Object.hasOwn(changes, columnOf(it)))) {
    const value = changes[columnOf(field)];
    // The server spells an option's JSON in its own way.
    field.value = field.options ? [...field.options].find((it) => JSON.parse(it.value) === value).value : value;
  }
  editing = null;
  changed();
}

// From the moment that a cell changes, the result is out of date and no earlier reply is wanted.
function changed(delay = 0) {
  question.abort();
  clearTimeout(timer);
  question = new AbortController();
  const { signal } = question;
  fields.forEach((field, at) => {
    field.parentElement.classList.toggle("wb-edited", field.value !== typical[at]);
    field.nextElementSibling.textContent = shownIn(field);  // a printed field would cut it short
  });
  remember();
  showState("working", "Asking the model");
  timer = setTimeout(() => attempt(() => ask(signal)), delay);
}

async function ask(signal) {
  timer = setTimeout(() => ($("stop").hidden = false), SLOW);
  const body = JSON.stringify(Object.fromEntries(fields.map((it) => [columnOf(it), cellOf(it)])));
  const reply = await send("row", body, "application/json", signal).then((it) => it.json()).catch((error) => error);
  if (signal.aborted) return;
  clearTimeout(timer);
  const field = markFault(reply.cause?.column, reply.message);
  if (field && field === document.activeElement) $(`${field.id}-fault`).scrollIntoView({ block: "nearest" });
  if (field) return showState("refused", `Correct ${field.labels[0].textContent}`);
  if (reply instanceof Error) {
    showState("failed", "No answer for these cells");
    throw reply;
  }
  draw(reply);
  $("model").textContent = reply.model;
  showState("done", reply.verdict);
  keepVersion(reply);
}

function restore(at) {
  [current, editing] = [at, null];
  fill(versions[at].values);
  $("versions").selectedIndex = at;
  changed();
}

function stop() {
  question.abort();
  clearTimeout(timer);
  showState("failed", "Stopped");
}

on(form, "input", ({ target }) => {
  if (target !== $("versions")) return changed(target.tagName === "SELECT" ? 0 : TYPING);
  restore(target.selectedIndex);
  markVersion(place.go);
});
on(tryButton, "click", tryChanges);
// The event does not bubble.
$("view").addEventListener("toggle", () => place.amend({ opened: folds().filter((it) => it.open).map(nameOf) }), true);
form.addEventListener("focusin", ({ target }) => target === editing || (editing = null));
form.addEventListener("submit", (event) => event.preventDefault());
on($("again"), "click", () => {
  versions = fresh();
  restore(0);
  markVersion(place.go);
});
on($("stop"), "click", stop);
on($("retry"), "click", () => changed());
$("jump").addEventListener("click", () => {
  const target = form.querySelector("[aria-invalid]") ?? $("result");
  target.focus({ preventScroll: true });
  (target.closest(".wb-field") ?? target).scrollIntoView();
});
document.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape" && $("result").dataset.state === "working") stop();
  if (key !== "Enter" || target.tagName !== "INPUT") return;
  if ($("result").dataset.state === "done") editing = null;
  else changed();
});

recall();
listVersions();
changed();
