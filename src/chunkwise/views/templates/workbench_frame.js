"use strict";
// The server draws every result, with users' text escaped. The scripts only ask and place.
const $ = (id) => document.getElementById(id);
// The token stays in the address, so a reload keeps it and each server's tab has its own.
const token = new URLSearchParams(location.search).get("token");
const NO_SERVER = "The server did not answer. Check that it is still running; nothing here is lost.";
const NEW_LINK = "The server has been restarted, and has printed a new link. Paste that into this tab's address bar; nothing here is lost.";

async function send(path, body, type, signal) {
  const options = { method: "POST", headers: { "Content-Type": type }, body, signal };
  if (token) options.headers.Authorization = `Bearer ${token}`;
  // location.href may hold a password, and fetch refuses such an address.
  const address = new URL(`workbench/${path}`, location.origin + location.pathname);
  const reply = await fetch(address, options).catch(() => {
    throw new Error(NO_SERVER);
  });
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => ({}));
  const message = reply.status === 401 && token ? NEW_LINK : said.detail;
  const cause = { ...said, status: reply.status };
  throw new Error(message ?? `The server answered ${reply.status}. Try again soon.`, { cause });
}

function report(error) {
  $("problem").textContent = error.message;
  $("problem").scrollIntoView({ block: "nearest" });
}

// Every action runs through this, so that no failure is silent.
async function attempt(action) {
  $("problem").textContent = "";
  try {
    await action();
  } catch (error) {
    report(error);
  }
}

// A page that Back brings out of the browser's memory would overwrite the versions made since.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

const on = (target, event, action) => target.addEventListener(event, (it) => attempt(() => action(it)));

