// The workbench for texts: asking the server about the version that is shown, and moving among them.
// It comes last of the scripts that web/workbench/pages.py lists.
const SLOW = 5000;  // milliseconds
const WRONG_TOKEN = 401, FORGOTTEN = 410, REFUSALS = [413, 422];  // statuses
const tasks = new Map();  // by kind: the one request of that kind that is wanted
let start = $("result").dataset.start;  // of the server that answered last
let hasFailed = false;  // the reader's latest action has
let isAdopting = false;  // the changes are to become a version, once the model has answered them
let lastFile = null;
let slowTimer = null;

// Tasks, and what the page says of them

// Return whether the action was done. A task with no `words` is too brief to be mentioned.
async function task(kind, words, action) {
  tasks.get(kind)?.abort();
  const mine = Object.assign(new AbortController(), { words });
  tasks.set(kind, mine);
  if (words) hasFailed = false;
  showState();
  try {
    await action(mine.signal, mine);
    return !mine.signal.aborted;
  } catch (error) {
    if (mine.signal.aborted) return false;
    [hasFailed, isAdopting] = [true, false];
    // The work goes on by itself after a reload, which breaks the connection, or with a new link.
    if (version && error.cause && error.cause.status !== WRONG_TOKEN) version.isStopped = true;
    report(error);
    return false;
  } finally {
    if (tasks.get(kind) === mine) tasks.delete(kind);
    showState();
    storeAll();
  }
}

// Hanging up is what stops a job, so this never waits for the model.
function halt() {
  for (const each of tasks.values()) each.abort();
  tasks.clear();
  isAdopting = false;
}

// Return the state, the status, why the result is out of date, and the button that would mend it.
function stateNow() {
  const isEdited = version?.asked && !isSame(version.form.question, question());
  const isOld = version?.asked && version.start !== start;
  const doing = (tasks.get("file") ?? tasks.get("change") ?? tasks.get("values"))?.words;
  const byOld = isOld && `Out of date: these values are by the model ${version.model}, from before the server restarted or the model changed.`;
  const ofEdited = isEdited && "Out of date: the form has changed since this result. Press Explain.";
  if (doing) return ["working", isAdopting ? "Waiting for the model; your changes will then be explained" : doing, byOld];
  if (tasks.size) return ["working", $("status").textContent, ofEdited || byOld];
  if (hasFailed) return ["failed", "No answer", byOld || "Out of date: this is the last result that came.", !version?.isComplete && "Try again"];
  if (!version?.asked) return ["idle", ""];
  if (!version.isComplete) return ["stopped", "Stopped before the end", ofEdited || byOld, "Go on"];
  if (isEdited || isOld) return ["outdated", "", ofEdited || byOld, isOld && "Ask again"];
  return ["done", "Done"];
}

function showState() {
  const [state, words, outdated, remedy] = stateNow(), focused = document.activeElement;
  const isAsking = [...tasks.values()].some((it) => it.words);
  $("result").dataset.state = state;
  if ($("status").textContent !== words) $("status").textContent = words;
  $("outdated").textContent = ($("verdict") && outdated) || "";
  $("progress").hidden = $("stop").hidden = !isAsking;
  $("resume").hidden = !(remedy && version?.asked);
  $("resume").textContent = remedy || "";
  showCalls(tasks.get("values")?.calls);
  listVersions(start);
  if (focused?.hidden) [$("stop"), $("resume"), $("result")].find((it) => !it.hidden).focus({ preventScroll: true });
}

function showCalls(calls) {
  $("calls").textContent = calls ? `${calls[0]} of at most ${calls[1]} calls` : "";
  if (calls) [$("progress").max, $("progress").value] = [calls[1], calls[0]];
  else $("progress").removeAttribute("value");
  clearTimeout(slowTimer);
  const sayIsSlow = () => ($("calls").textContent = "It is slow, or busy with another question.");
  if (!$("stop").hidden) slowTimer = setTimeout(sayIsSlow, SLOW);
}

// Asking

const post = (path, fields, signal) => send(path, JSON.stringify({ session, ...fields }), "application/json", signal);

// Ask about the version that is shown, and send it again if the server has forgotten it.
async function askAbout(path, signal) {
  const ask = () => post(path, { key: version.key, ...version.shown, opened: version.opened, changes: version.changes }, signal);
  try {
    return await ask();
  } catch (error) {
    if (error.cause?.status !== FORGOTTEN) throw error;
    if (!(await follow(version))) tasks.forEach((it) => it.signal === signal && it.abort());
    return ask();
  }
}

async function* linesOf(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => ({ done: true }));
  for (let rest = "", part; !(part = await next()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

const draw = () => task("view", null, async (signal) => {
  const reply = await askAbout("view", signal).catch((error) => {
    if (error.cause?.status !== 422) throw error;
    version.shown = {};  // another model may have fewer labels or statements
    return askAbout("view", signal);
  });
  const html = await reply.text().catch(() => Promise.reject(new Error(NO_SERVER)));
  const { summary, finished, complete } = partsOf(html).firstElementChild.dataset;
  // While the server works them out again, final values are better than its rough ones.
  if (signal.aborted || (version.isFinished && !finished)) return;
  Object.assign(version, { html, summary, isFinished: Boolean(finished), isComplete: Boolean(complete), start, model: $("model").textContent });
  paint(html);
});

// Ask for a version's values and opened chunks, and show them as they come. A new version is shown
// only once the server has taken it. `move` is how the address then follows.
function follow(wanted, move = place.go) {
  let isUnseen = wanted !== version;
  if (isUnseen) halt();
  wanted.isStopped = false;
  return task("values", "Asking the model", async (signal, mine) => {
    const { opened } = wanted, reply = await post("explain", { ...wanted.asked, ...wanted.shown, opened }, signal);
    let last = {};
    for await (last of linesOf(reply)) {
      signal.throwIfAborted();
      if (last.key && !begin(wanted, last, move)) return;
      if (last.status === FORGOTTEN) return follow(wanted);  // the model has changed
      if (last.is_opening) [mine.words, mine.calls] = ["Finding its parts", null];
      if (last.calls) showCalls((mine.calls = last.calls));
      if (last.is_opening) showState();
      if (!(last.is_fresh || last.is_done || last.detail)) continue;
      if (last.is_done) wanted.accepted.opened = opened;
      if (REFUSALS.includes(last.status)) wanted.opened = wanted.accepted.opened;
      await draw();
      if (isUnseen && !signal.aborted) bringIntoView();
      isUnseen = false;
    }
    if (!last.is_done) throw last.detail ? new Error(last.detail, { cause: last }) : new Error(NO_SERVER);
    $("heard").textContent = $("verdict")?.textContent ?? "";
  });
}

// Take in an answer's first line. Return whether the rest of it is wanted.
function begin(wanted, first, move) {
  [start, $("model").textContent] = [first.start, first.model];
  if (first.input && wanted === version && !isSame(wanted.input ?? first.input, first.input)) {
    wanted.isStopped = true;
    follow(newVersion(null, { ...wanted.asked }));  // the run now has another text, or other options
    return false;
  }
  if (first.input) [wanted.input, wanted.asked.document, wanted.asked.place] = [first.input, first.document, first.place];
  if (wanted !== version) {
    if (first.input) {
      leaveForm(move === place.go);
      fill(first.input, { title: first.document });
      wanted.form = formNow();
      Object.assign(wanted.asked, settings());
    }
    const known = versions.find((it) => isSame([it.asked, it.form.question], [wanted.asked, wanted.form.question]));
    if (known && move !== place.go) known.shown = wanted.shown;  // as its link says
    show(known ?? addVersion(wanted), move);
    if (known) {
      known.input = wanted.input;
      bringIntoView();
      follow(known);
      return false;
    }
  }
  wanted.key = first.key;
  if (Object.keys(wanted.changes).length && (!tasks.has("change") || tasks.get("change").key !== first.key)) tryChanges();
  storeAll();
  return true;
}

const tryChanges = () => task("change", "Asking the model about your changes", async (signal, mine) => {
  const { changes, accepted, key } = version;
  let edited;
  mine.key = key;
  try {
    edited = await (await askAbout("change", signal)).json();
  } catch (error) {
    if (signal.aborted || !REFUSALS.includes(error.cause?.status) || changes === accepted.changes) throw error;
    [version.changes, isAdopting] = [accepted.changes, false];
    report(error);
    return draw();
  }
  accepted.changes = changes;
  if (changes[rewording?.chunk] === rewording?.wording) rewording = null;
  await draw();
  if (signal.aborted) return;
  $("heard").textContent = $("trial-verdict")?.textContent ?? "";
  if (isAdopting) adopt(edited);
});

function want(wishes) {
  Object.assign(version, wishes, { isComplete: false, isStopped: false });
  hasFailed = false;
  storeAll();
}

function change(changes) {
  want({ changes });
  tasks.get("change")?.abort();
  tasks.delete("change");
  if (Object.keys(changes).length) tryChanges();
  else [version.accepted.changes, isAdopting] = [changes, false];
  return draw();
}

function adopt(edited) {
  const { number, changes, form } = version, count = Object.keys(changes).length;
  const title = form.source?.title;
  leaveForm(true);
  restoreForm(form);
  fill(edited, title ? { title: `${title.replace(/, changed$/, "")}, changed` } : null);
  $("result").focus();
  explain(`Version ${number} with ${count} ${count === 1 ? "change" : "changes"}`);
}

function explain(name) {
  const form = formNow();
  revealPair();
  // After a failure the form is sent as it is, since a run's document may be what the server lacks.
  if (version?.asked && !hasFailed && isSame(version.form.question, form.question)) return follow(version);
  return follow(newVersion(form, { ...form.question, ...source }, name));
}

function read(file, encoding = "") {
  if (!file) return;
  [lastFile, $("encoding").value] = [file, encoding];
  $("recode").hidden = !encoding;
  return task("file", "Reading the file", async (signal) => {
    const query = new URLSearchParams({ shape: shape(), ending: /\.\w+$/.exec(file.name.toLowerCase())?.[0] ?? "", encoding });
    const offerEncodings = (said) => ($("recode").hidden &&= !said?.asks_encoding);
    const reply = await send(`file?${query}`, file, "application/octet-stream", signal).catch((error) => {
      offerEncodings(error.cause);
      throw error;
    });
    const said = await reply.json();
    offerEncodings(said);
    leaveForm(true);
    fill(said.input, { title: file.name, notes: said.notes });
    $("problem").textContent = said.detail ?? "";
    follow(newVersion(formNow(), { ...question(), ...source }));
  });
}

// Moving among versions

// Only a run's document has an address that means something to someone else.
const place = keepPlace(["doc", "at", "label", "versus", "statement"], (now) => attempt(() => arrive(now)));

function placeOf(each) {
  const { document: doc, place: at } = each?.asked ?? {};
  const { label, versus, statement } = doc === undefined ? {} : each.shown;
  return { version: each?.id, doc, at, label, versus, statement: statement || null };
}

function leaveForm(isStep) {
  const draft = keepDraft();
  if (draft && isStep) place.go(placeOf(draft));
}

function show(each, move) {
  if (each !== version) $("editor").close();  // its wording is kept, for when its sentence is edited again
  [version, hasFailed] = [each, false];
  (place.now.version === each?.id ? place.amend : move)(placeOf(each));
  paint(each?.html ?? "");
  document.title = [each?.asked?.document, "Workbench · chunkwise"].filter(Boolean).join(" · ");
  markDocument();
  showState();
}

function goTo(each, move) {
  if (each !== version) {
    halt();
    if (each) leaveForm(move === place.go), restoreForm(each.form);
    $("recode").hidden = true;
  }
  show(each, move);
  storeAll();
  if (each?.asked && !(each.isComplete || each.isStopped || tasks.size)) follow(each);
}

function arrive(now) {
  const known = versions.find((it) => it.id === now.version);
  const index = (value) => (/^\d{1,9}$/.test(value) ? Number(value) : undefined);
  if (known || now.doc === undefined) goTo(known, place.amend);
  else {
    const linked = newVersion(null, { document: now.doc, place: index(now.at), ...settings() });
    linked.shown = { label: index(now.label), versus: index(now.versus), statement: index(now.statement) };
    version = undefined;
    paint("");
    follow(linked, place.amend);
  }
  if ($("run")) return listDocuments(now.words ?? "", now.pages ?? 1);
}

// What the reader does

const chunkOf = (button) => button.closest("li").dataset.chunk;
const actions = {
  find: (at) => $(`hide-${at}`).focus(),
  open(at, button) {
    want({ opened: [...new Set([...version.opened, chunkOf(button)])] });
    follow(version);
    return draw();
  },
  hide(at, button) {
    change({ ...version.changes, [chunkOf(button)]: null });
  },
  restore(at, button) {
    const { [chunkOf(button)]: undone, ...others } = version.changes;
    change(others);
  },
  undo: () => change({}),
  edit(at, button) {
    const chunk = chunkOf(button);
    if (rewording?.chunk !== chunk) rewording = { chunk, wording: version.changes[chunk] ?? button.closest("li").dataset.wording };
    openEditor();
  },
  adopt() {
    if (!Object.keys(version.changes).length) return;
    isAdopting = true;
    return tasks.has("change") ? showState() : tryChanges();
  },
  save: () => task("page", null, async (signal) => {
    const page = await (await askAbout("page", signal)).blob();
    const download = `${version.form.source?.title ?? "explanation"}.html`;
    const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(page), download });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  }),
  take: (at) => follow(newVersion(null, { document: null, place: at, ...settings() })),
  more() {
    place.amend({ pages: listed.pages + 1 });
    return listDocuments(listed.words, listed.pages + 1);
  },
};

function openEditor() {
  $("wording").value = rewording.wording;
  $("editor").showModal();
}

function stop() {
  halt();
  showState();
  if (!version?.asked) return;
  version.isStopped = true;
  return version.isComplete ? storeAll() : draw();
}

function keepTyping({ type, target }) {
  if (type === "input" && target.matches("#text, #pair, .wb-entry")) [source, $("recode").hidden] = [null, true];
  if (!storeDraft()) storeAll();
  showState();
}

document.addEventListener("click", ({ target, detail: clicks }) => {
  const button = target.closest("[data-act]");
  // The second click of a double click may land on whatever the first one brought.
  if (button && clicks < 2) attempt(() => actions[button.dataset.act](Number(button.dataset.at), button));
});
for (const name of ["input", "change", "click"]) $("ask").addEventListener(name, keepTyping);
on($("ask"), "submit", (event) => (event.preventDefault(), explain()));
on($("stop"), "click", stop);
on($("resume"), "click", () => follow(version));
on($("versions"), "change", () => goTo(versions[$("versions").selectedIndex], place.go));
on($("forget"), "click", () => {
  if (!confirm("Forget every text, change and result in this tab?")) return;
  [versions.length, rewording] = [0, null];
  restoreForm(blankForm);
  goTo(undefined, place.go);
});
on($("choose"), "click", () => $("file").click());
on($("file"), "change", () => {
  const [file] = $("file").files;
  $("file").value = "";  // so that the same file can be chosen again
  return read(file);
});
on($("encoding"), "change", () => read(lastFile, $("encoding").value));
on($("view"), "change", async () => {
  const index = (id) => ($(id)?.value ? Number($(id).value) : null);
  want({ shown: { label: index("label"), versus: index("versus"), statement: Number(chosenStatement()?.value ?? 0) } });
  place.amend(placeOf(version));
  const chosen = version;
  await draw();
  const lacksParts = chosen.opened.length && $("versus") && !(chosen.isComplete || chosen.isStopped);
  if (chosen === version && lacksParts) follow(chosen);  // a rival's parts are its own
});
$("wording").addEventListener("input", () => ((rewording.wording = $("wording").value), storeDraft()));
on($("edit"), "submit", ({ submitter }) => {
  if (submitter.value === "try") return change({ ...version.changes, [rewording.chunk]: rewording.wording });
  rewording = null;
});
$("editor").addEventListener("close", () => {
  $("view").querySelector(`[data-chunk="${currentChunk}"] [data-act=edit]`)?.focus();
  storeDraft();
});
if ($("run")) {
  on($("search"), "submit", (event) => {
    event.preventDefault();
    place.go({ words: $("words").value, pages: null });
    listed.words = null;  // the run may have grown
    return listDocuments($("words").value, 1);
  });
}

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
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    const isOnChanges = $("result").contains(event.target) && $("adopt");
    $($("editor").open ? "try" : isOnChanges ? "adopt" : "explain").click();
  } else if (event.key === "Escape" && !$("editor").open && !$("stop").hidden) {
    $("stop").click();
  }
});

// Starting. A restarted server's new link names no place, so the tab goes on where it was.
attempt(() => {
  const draft = tabStorage.get(DRAFT), { now } = place;
  if (draft && wordsIn(draft.form).length) restoreForm(draft.form);
  const arriving = arrive(now.version || now.doc ? now : { ...now, version: version?.id });
  if (draft?.rewording && version?.id === stored.current) rewording = draft.rewording;
  if (rewording && draft.isRewording) openEditor();
  return arriving;
});
