// Adds keys, timing and retries to a form that also works without them.
const form = document.getElementById("answer");
const buttons = [...form.querySelectorAll("button")];
const isPreview = form.method === "get";
const place = isPreview ? "" : `chunkwise ${form.proof.value} ${form.position.value}`;
const UNSEEN = 500; // ms in which a press is the echo of the last answer, not an answer to this text
const SLOW = 1500; // ms after which a wait is announced
const HUNG = 10000; // ms after which a request is sent again

function enable(isOn) {
  for (const button of buttons) button.disabled = !isOn;
}
enable(false);
setTimeout(enable, UNSEEN, true);

// Only the time for which the text is on the screen counts. It adds up over reloads, tabs and visits.
let sent = false;
let spent = 0;
let since = document.hidden ? null : performance.now();
function clock() {
  if (sent || isPreview) return;
  const now = performance.now();
  const more = since === null ? 0 : now - since;
  since = document.hidden ? null : now;
  spent += more;
  try {
    spent = Math.max(spent, (Number(localStorage.getItem(place)) || 0) + more);
    localStorage.setItem(place, spent);
  } catch {} // where storage is refused, this visit still counts
}
document.addEventListener("visibilitychange", clock);
window.addEventListener("pagehide", clock);
setInterval(() => document.hidden || clock(), 1000); // a browser that is killed sends no event

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !/^[1-9]$/.test(event.key)) return;
  form.querySelector(`[aria-keyshortcuts="${event.key}"]`)?.click();
});

// Returns the server's reply, or null if the answer should be sent again.
async function deliver(body) {
  const waiting = new AbortController();
  setTimeout(() => waiting.abort(), HUNG);
  const request = { method: "POST", body, redirect: "manual", signal: waiting.signal };
  const reply = await fetch(form.action, request).catch(() => null);
  return reply && reply.status < 500 && ![408, 429].includes(reply.status) ? reply : null;
}

form.addEventListener("submit", async (event) => {
  if (isPreview) return;
  event.preventDefault();
  if (sent) return;
  clock();
  sent = true;
  const chosen = event.submitter;
  chosen.setAttribute("aria-pressed", "true");
  const body = new URLSearchParams(new FormData(form));
  body.set("choice", chosen.value);
  body.set("time", Math.ceil(spent));

  const say = (news) => {
    document.getElementById("status").textContent = `You chose “${chosen.querySelector("bdi").textContent}”. ${news}`;
  };
  const warning = setTimeout(say, SLOW, "It is not saved yet. Keep this page open; it is trying again.");
  let reply;
  while (!(reply = await deliver(body))) await new Promise((resolve) => setTimeout(resolve, SLOW));
  clearTimeout(warning);
  if (reply.status >= 400) { // the answer was not taken, and the server's page says why
    document.documentElement.innerHTML = await reply.text();
    return;
  }
  setTimeout(say, SLOW, "The next page is slow to come. Wait, or reload.");
  try {
    localStorage.removeItem(place);
  } catch {}
  location.replace(`./${location.search}`);
});
