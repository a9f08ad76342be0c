// The workbench for texts. It follows workbench_frame.js and workbench_fields.js.
const session = Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) =>
  byte.toString(16).padStart(2, "0")).join("");
let shown = {};  // the label and its rival, or the statement, by index, where the reader has chosen them
let changes = {};  // by a chunk's index: its new wording, or null if it is hidden
let version = null;  // the text with those changes
let questions = 0;  // a reply to any but the latest is passed over

const post = (path, fields) => send(path, JSON.stringify({ session, ...fields }), "application/json");

function inTurn() {
  let last = Promise.resolve();
  return (action) => (last = last.catch(() => {}).then(action));
}

const chosenStatement = () => $("view").querySelector("[name=statement]:checked");

const drawInTurn = inTurn();
function draw() {
  const mine = questions;
  return drawInTurn(async () => {
    const html = await (await post("view", shown)).text();
    if (mine !== questions) return;
    const focused = $("view").contains(document.activeElement) && document.activeElement;
    const statements = () => $("view").querySelector(".cw-statements");
    const scrolled = statements()?.scrollTop;
    $("view").innerHTML = html;
    statements()?.scrollTo(0, scrolled);
    const same = focused.name === "statement" ? chosenStatement() : $(focused.id);
    if (focused) (same ?? $(`hide-${focused.dataset.at}`) ?? $("result")).focus({ preventScroll: true });
  });
}

async function* linesOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part; !(part = await reader.read()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function showState(state, words) {
  const focused = document.activeElement;
  $("result").dataset.state = state;
  $("status").textContent = words;
  $("calls").textContent = "";
  $("progress").removeAttribute("value");
  $("progress").hidden = $("stop").hidden = state !== "working";
  $("resume").hidden = state !== "stopped";
  if (focused.hidden) [$("stop"), $("resume"), $("result")].find((it) => !it.hidden).focus({ preventScroll: true });
}

// Ask a question, and show its answers as they come.
async function follow(path, fields) {
  const reply = await post(path, fields);
  const mine = ++questions;
  const isNew = path === "explain" || path === "take";
  if (isNew) {
    [shown, changes] = [{}, {}];
    $("view").replaceChildren();
  }
  showState("working", path === "open" ? "Opening it" : "Asking the model");
  let [last, isUnseen] = [{}, isNew];
  try {
    for await (last of linesOf(reply)) {
      if (mine !== questions) return;
      if (last.detail) throw new Error(last.detail);
      if (last.by && path === "take") fill(last);
      if (last.calls) {
        [$("progress").value, $("progress").max] = last.calls;
        $("calls").textContent = `${last.calls[0]} of at most ${last.calls[1]} calls`;
      }
      if (!last.fresh) continue;
      await draw();
      if (isUnseen) bringIntoView();
      isUnseen = false;
    }
    if (!last.done) throw new Error("The answer broke off. Check that the server is still running.");
  } catch (error) {
    if (mine !== questions) return;
    showState("failed", "");
    if (path !== "open") $("view").replaceChildren();  // the self-check may have disowned the prediction
    throw error;
  }
  if (mine !== questions) return;
  if (last.finished || path === "open") showState("done", last.finished ? "Done" : "Stopped");
  else showState("stopped", "Stopped before the values were final");
  $("heard").textContent = $("verdict")?.textContent ?? "";
}

function bringIntoView() {
  const { top } = $("result").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) $("result").scrollIntoView();
}

function fill(input) {
  const { sides, by, long, answer } = input;
  if (by) $("by").value = by === "chunk" ? "" : by;
  if (long && $("windows")) $("windows").checked = long === "windows";
  if (answer !== undefined && $("answer")) $("answer").value = answer ?? "";
  if (!sides) return fillEntries(input);
  showShape("text");
  $("text").value = sides[0];
  if (!$("pair")) return;
  $("pair").value = sides[1] ?? "";
  if (sides.length > 1) $("more").open = true;
}

// A model that writes answers has a box for one, and none for long texts and pairs.
const optional = (id) => ($(id)?.value.trim() ? $(id).value : null);
const settings = () => ({ by: $("by").value || undefined, long: $("windows")?.checked ? "windows" : "truncate" });
const texts = () => ({ text: $("text").value, pair: optional("pair") });
const explain = () => follow("explain", { ...(shape() === "text" ? texts() : entries()), ...settings(), answer: optional("answer")?.trim() });

const changeInTurn = inTurn();
function change(update) {
  const mine = questions;
  return changeInTurn(async () => {
    if (mine !== questions) return;
    const wanted = update({ ...changes });
    version = await (await post("change", { changes: wanted })).json();
    changes = wanted;
    await draw();
    $("heard").textContent = ($("trial-verdict") ?? $("verdict")).textContent;
  });
}

async function read(file) {
  if (!file) return;
  const query = new URLSearchParams({ session, shape: shape(), ending: /\.\w+$/.exec(file.name.toLowerCase())?.[0] ?? "" });
  const { text, notice, ...input } = await (await send(`file?${query}`, file, "application/octet-stream")).json();
  fill(text === undefined ? input : { sides: [text] });
  $("problem").textContent = notice ?? "";
  await explain();
}

let searched = "";
async function list(start) {
  const html = await (await post("search", { words: searched, start })).text();
  const more = $("documents").querySelector("[data-act=more]");
  const before = start ? more.previousElementSibling : null;
  if (start) more.remove();
  else $("documents").replaceChildren();
  $("documents").insertAdjacentHTML("beforeend", html);
  before?.nextElementSibling?.focus();
}

const actions = {
  find: (at) => $(`hide-${at}`).focus(),
  open: (at) => follow("open", { chunk: at }),
  hide: (at) => change(({ [at]: now, ...others }) => (now === undefined ? { ...others, [at]: null } : others)),
  undo: () => change(() => ({})),
  edit(at, button) {
    $("wording").value = button.closest("li").dataset.wording;
    $("editor").dataset.at = at;
    $("editor").returnValue = "";
    $("editor").showModal();
  },
  adopt() {
    fill(version);
    $("result").focus();
    return explain();
  },
  async save() {
    const page = await (await post("page", shown)).blob();
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(page), download: "explanation.html" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  },
  take(at, button) {
    $("documents").querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.setAttribute("aria-current", "true");
    return follow("take", { place: at, ...settings() });
  },
  more: list,
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-act]");
  if (button) attempt(() => actions[button.dataset.act](Number(button.dataset.at), button));
});
on($("ask"), "submit", (event) => (event.preventDefault(), explain()));
on($("stop"), "click", () => post("stop"));
on($("resume"), "click", () => follow("resume"));
on($("choose"), "click", () => $("file").click());
on($("file"), "change", () => {
  const [file] = $("file").files;
  $("file").value = "";  // so that the same file can be chosen again
  return read(file);
});
on($("view"), "change", () => {
  const index = (id) => ($(id)?.value ? Number($(id).value) : null);
  shown = { label: index("label"), versus: index("versus"), statement: Number(chosenStatement()?.value ?? 0) };
  return draw();
});
on($("editor"), "close", () => {
  const { at } = $("editor").dataset;
  const wording = $("wording").value;
  $(`edit-${at}`)?.focus();
  if ($("editor").returnValue === "try") return change((now) => ({ ...now, [at]: wording }));
});

for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("wb-dropping", name === "dragover");
    if (name !== "drop") return;
    const { files } = event.dataTransfer;
    attempt(() => {
      if (files.length > 1) throw new Error("Drop one file at a time.");
      return read(files[0]);
    });
  });
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const row = target.closest("#chunks > li, #documents > button");
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $($("editor").open ? "try" : "explain").click();
  } else if (key === "Escape" && !$("editor").open && !$("stop").hidden) {
    $("stop").click();
  } else if (row && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const step = (it) => (key === "ArrowDown" ? it.nextElementSibling : it.previousElementSibling);
    let next = step(row);
    while (next?.disabled) next = step(next);
    if (next) ($(`${target.dataset.act}-${next.dataset.at}`) ?? next.querySelector("button") ?? next).focus();
  }
});

if ($("run")) {
  on($("search"), "submit", (event) => {
    event.preventDefault();
    searched = $("words").value;
    return list(0);
  });
  attempt(() => list(0));
}
