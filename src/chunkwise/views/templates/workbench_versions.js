// The workbench's draft, and its history of versions. It follows workbench_fields.js.
// The tab owns both, and the server holds only what it can be sent again.
//
// A version has an `id`, a `number`, a `name` and the `form` that it was made from. Unless it is a
// draft that was never explained, it also has:
//   asked                       the question, as the server takes it
//   input                       for a run's document, the text and options that the server sent
//   shown, opened, changes      the label or statement, and the chunks opened and changed, by name
//   accepted                    the latest `opened` and `changes` that the server did not refuse
//   key, start, model           how to ask the server about it, and which server and model that was
//   html, summary               the latest view, and its verdict
//   isFinished, isComplete      whether that view has final values; and all else that was wanted
//   isStopped                   whether it must wait for the reader before it goes on
const VERSIONS = `versions ${location.pathname}`, DRAFT = `draft ${location.pathname}`;
const LONGEST_NAME = 40;

const randomName = () => Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) =>
  byte.toString(16).padStart(2, "0")).join("");
const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const stored = tabStorage.get(VERSIONS) ?? {};
const session = stored.session ?? randomName();
const versions = stored.versions ?? [];
let version = versions.find((it) => it.id === stored.current);  // the one that is shown, if any
let source = null;  // the `title` and `notes` of a file or a document, until its text is edited
let rewording = null;  // the `chunk` and `wording` in the editor, until the model has taken them

// The form

// A model that writes answers has a box for one, and none for long texts and pairs.
const BOXES = ["text", "pair", "answer", "by"].filter($);
const optional = (id) => ($(id)?.value.trim() ? $(id).value : null);
const settings = () => ({ by: $("by").value || undefined, long: $("windows")?.checked ? "windows" : "truncate" });
const question = () => ({
  ...(shape() === "text" ? { text: $("text").value, pair: optional("pair") } : structuredClone(entries())),
  ...settings(),
  answer: optional("answer")?.trim(),
});

const formNow = () => structuredClone({
  ...Object.fromEntries(BOXES.map((id) => [id, $(id).value])),
  ...entered, shape: shape(), windows: $("windows")?.checked, roles: [...heldRoles], source, question: question(),
});
const blankForm = formNow();

function wordsIn({ text, pair, answer, fields, chat }) {
  const items = [...fields.flatMap((it) => it.items), ...chat];
  return [text, pair, answer, ...items.map((it) => it.text)].filter((it) => it?.trim());
}

function restoreForm(form) {
  for (const id of BOXES) $(id).value = form[id] ?? "";
  if ($("windows")) $("windows").checked = form.windows;
  Object.assign(entered, structuredClone({ fields: form.fields, chat: form.chat }));
  [heldRoles, source] = [new Set(form.roles), form.source];
  showShape(form.shape);
  drawEntries();
  revealPair();
}

// A second text changes the question, so it is never left out of sight.
function revealPair() {
  if (optional("pair")) $("more").open = true;
}

// Fill the form with an input as the server gives it.
function fill(input, from) {
  const { sides, by, long, answer } = input;
  source = from;
  if (by) $("by").value = by === "chunk" ? "" : by;
  if (long && $("windows")) $("windows").checked = long === "windows";
  if (answer !== undefined && $("answer")) $("answer").value = answer ?? "";
  if (!sides) return fillEntries(input);
  showShape("text");
  $("text").value = sides[0];
  if ($("pair")) $("pair").value = sides[1] ?? "";
  revealPair();
}

// The history

function newVersion(form, asked, name) {
  const wanted = () => ({ opened: [], changes: {} });
  return { form, asked, name, shown: {}, ...wanted(), accepted: wanted() };
}

// A version that explains a draft takes its place.
function addVersion(added) {
  const words = wordsIn(added.form), letters = [...words.join(" · ").slice(0, 4 * LONGEST_NAME).replace(/\s+/g, " ")];
  const draft = versions.find((it) => !it.asked && isSame(wordsIn(it.form), words));
  added.name ??= added.form.source?.title ?? letters.slice(0, LONGEST_NAME).join("") + (letters.length > LONGEST_NAME ? "…" : "");
  Object.assign(added, { id: draft?.id ?? randomName(), number: draft?.number ?? versions.length + 1 });
  return (versions[added.number - 1] = added);
}

// Before the form is filled with something else, what was typed there becomes a version.
function keepDraft() {
  const form = formNow(), words = wordsIn(form);
  const isKept = !words.length || versions.some((it) => isSame(wordsIn(it.form), words));
  return isKept ? null : addVersion(newVersion(form));
}

// An option can hold no <bdi>, and a name that runs from right to left would reorder what follows.
const isolated = (text) => (/[\u0590-\u08ff]/.test(text) ? `\u2068${text}\u2069` : text);

// The options are changed in place, so that the list stays open if it is.
function listVersions(start) {
  const list = $("versions");
  list.length = versions.length;
  versions.forEach((each, at) => {
    const verdict = each.summary ? ` → ${each.summary}${each.start === start ? "" : " (out of date)"}` : "";
    const title = `${each.number}. ${isolated(each.name)}${each.asked ? verdict : " (not explained)"}`;
    if (list.options[at].text !== title) list.options[at].text = title;
  });
  if (list.selectedIndex !== versions.indexOf(version)) list.selectedIndex = versions.indexOf(version);
  $("history").hidden = !versions.length;
}

// Keeping both

const withoutValues = (it) => ({ ...it, html: "", isFinished: false, isComplete: false, isShed: false });
const storeDraft = () => tabStorage.set(DRAFT, { form: formNow(), rewording, isRewording: $("editor").open });
const storeVersions = () => tabStorage.set(VERSIONS, {
  session, current: version?.id, versions: versions.map((it) => (it.isShed ? withoutValues(it) : it)),
});

// When the storage is full, the oldest values go, since the model can give them again. No text does.
function storeAll() {
  const oldestFirst = [...versions.filter((it) => it !== version), version].filter((it) => it?.html && !it.isShed);
  let isKept;
  while (!(isKept = storeVersions() && storeDraft()) && oldestFirst.length) oldestFirst.shift().isShed = true;
  $("unkept").hidden = isKept;
}

