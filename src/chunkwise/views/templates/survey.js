// Adds keys, timing and retries to a form that also works without them.
const form = document.getElementById("answer");
const place = `${form.proof.value} ${form.position.value}`;

// Only the time for which the text is on the screen counts, across reloads too.
let spent = Number(sessionStorage.getItem(place)) || 0;
let since = document.hidden ? null : performance.now();
function clock() {
  if (since !== null) spent += performance.now() - since;
  since = document.hidden ? null : performance.now();
  sessionStorage.setItem(place, spent);
  return Math.ceil(spent);
}
document.addEventListener("visibilitychange", clock);
window.addEventListener("pagehide", clock);

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !/^[1-9]$/.test(event.key)) return;
  form.querySelector(`[aria-keyshortcuts="${event.key}"]`)?.click();
});

let sent = false;
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (sent) return;
  sent = true;
  const body = new URLSearchParams(new FormData(form));
  body.set("choice", event.submitter.value);
  body.set("time", clock());
  for (;;) {
    const reply = await fetch(form.action, { method: "POST", body, redirect: "manual" }).catch(() => null);
    if (reply && reply.status < 500 && ![408, 429].includes(reply.status)) return location.replace("./");
    document.getElementById("status").textContent = "Your answer is not saved yet. Keep this page open; it is trying again.";
    await new Promise((resolve) => setTimeout(resolve, 1500));
  }
});
