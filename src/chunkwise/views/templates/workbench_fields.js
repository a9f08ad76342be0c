// The workbench's form for fields and chats. It follows workbench_frame.js.
// What is entered has the shape that web/workbench/entries.py reads.
const offer = JSON.parse($("ask").dataset.offer);
const blankField = (name = "", kind = "text") => ({ name, kind, items: [{ text: "" }], isHeld: offer.hold.includes(name) });
const entered = {
  fields: offer.fields.length ? offer.fields.map((it) => blankField(...it)) : [blankField()],
  chat: [{ role: "system", text: "" }, { role: "user", text: "" }],
};
let heldRoles = new Set(offer.hold);

const shape = () => $("ask").elements.shape.value;
const roleOf = (item) => item.role ?? "user";
const copyOf = (id) => $(id).content.firstElementChild.cloneNode(true);

function showShape(name) {
  $("ask").elements.shape.value = name;
  for (const each of document.querySelectorAll("[data-shape]")) each.hidden = each.dataset.shape !== name;
  $("text").disabled = name !== "text";  // or, being required, it would stop the form unseen
}

function drawEntries() {
  $("fields").replaceChildren(...entered.fields.map(fieldBox));
  $("chat").replaceChildren(itemsBox(entered.chat, "chat", () => ""));
  tickRoles();
}

// A role is held in all of its messages at once.
function tickRoles() {
  for (const box of $("ask").querySelectorAll(".wb-message")) {
    box.querySelector(".wb-hold").checked = heldRoles.has(box.querySelector(".wb-name").value);
  }
}

// Change the form's shape, and keep the focus at the same place in it.
function restructure(change, focused) {
  change();
  drawEntries();
  focused().focus();
}

function fieldBox(field, at) {
  const box = copyOf("a-field");
  const [name, kind, hold] = box.querySelectorAll("input, select");
  const again = () => $("fields").children[at];
  box.setAttribute("aria-label", `Field ${at + 1}`);
  [name.value, hold.checked] = [field.name, field.isHeld];
  name.oninput = () => {
    field.name = name.value;
    for (const each of box.querySelectorAll(".wb-entry")) each.setAttribute("aria-label", name.value + each.dataset.title);
  };
  name.onchange = () => (hold.checked = field.isHeld ||= offer.hold.includes(name.value));
  hold.onchange = () => (field.isHeld = hold.checked);
  kind.value = field.kind;
  kind.onchange = () => restructure(() => {
    field.kind = kind.value;
    if (["text", "value"].includes(field.kind)) field.items = [{ text: field.items.map((it) => it.text).join("\n\n") }];
  }, () => again().querySelector("select"));
  hold.closest("label").hidden = field.kind === "value";  // it always stays
  box.querySelector(".wb-remove").onclick = () => restructure(() => entered.fields.splice(at, 1), () => $("add-field"));
  box.append(itemsBox(field.items, field.kind, () => field.name, again));
  return box;
}

function itemsBox(items, kind, nameOf, again = () => $("chat")) {
  const list = document.createElement("div");
  const noun = { list: "item", chat: "message" }[kind];
  list.append(...items.map((item, at) => {
    const box = copyOf(`a-${kind}`), text = box.querySelector(".wb-entry");
    text.value = item.text;
    text.oninput = () => (item.text = text.value);
    text.dataset.title = noun ? `${nameOf() || kind === "list" ? ", " : ""}${noun} ${at + 1}` : "";
    text.setAttribute("aria-label", `${nameOf()}${text.dataset.title}`);
    if (!noun) return box;
    box.querySelector(".wb-number").textContent = at + 1;
    const remove = box.querySelector(".wb-remove");
    remove.setAttribute("aria-label", `Remove ${noun} ${at + 1}`);
    remove.onclick = () => restructure(() => items.splice(at, 1), () => again().querySelector(".wb-add"));
    if (kind === "chat") {
      const [role, hold] = box.querySelectorAll("input");
      role.value = roleOf(item);
      role.oninput = () => ((item.role = role.value), tickRoles());
      hold.onchange = () => (heldRoles[hold.checked ? "add" : "delete"](role.value), tickRoles());
      box.querySelector(".wb-extra").textContent = Object.entries(item.extra ?? {}).map(([key, it]) => `${key} “${it}”`).join(", ");
    }
    return box;
  }));
  if (!noun) return list;
  const add = Object.assign(document.createElement("button"), { type: "button", className: "wb-add" });
  add.textContent = kind === "chat" ? "Add a message" : "Add an item";
  const role = items.length && roleOf(items.at(-1)) === "user" ? "assistant" : "user";
  add.onclick = () => restructure(
    () => items.push(kind === "chat" ? { role, text: "" } : { text: "" }),
    () => [...again().querySelectorAll(".wb-entry")].at(-1));
  list.append(add);
  return list;
}

// Without `hold`, what was held stays held.
function fillEntries({ fields, chat, hold }) {
  const wasHeld = (name) => entered.fields.find((it) => it.name === name)?.isHeld ?? offer.hold.includes(name);
  if (fields) entered.fields = structuredClone(fields).map((it) => ({ ...it, isHeld: hold?.includes(it.name) ?? wasHeld(it.name) }));
  if (chat) entered.chat = structuredClone(chat);
  if (hold) heldRoles = new Set(hold);
  showShape(fields ? "fields" : "chat");
  drawEntries();
}

// Return the fields or the chat for a request, with the names among them that are held.
function entries() {
  const fields = entered.fields.map(({ name, kind, items }) => ({ name, kind, items }));
  const rolesHeldIn = (items) => items.map(roleOf).filter((role) => heldRoles.has(role));
  if (shape() === "chat") return { chat: entered.chat, hold: rolesHeldIn(entered.chat) };
  const hold = entered.fields.flatMap(({ name, kind, items, isHeld }) =>
    [...(isHeld && kind !== "value" ? [name] : []), ...(kind === "chat" ? rolesHeldIn(items) : [])]);
  return { fields, hold };
}

$("add-field").onclick = () => restructure(
  () => entered.fields.push(blankField()), () => $("fields").lastChild.querySelector(".wb-name"));
$("shapes").onchange = () => showShape(shape());
showShape(shape());
drawEntries();
if (shape() !== "text") $(shape()).querySelector(".wb-entry").focus();

