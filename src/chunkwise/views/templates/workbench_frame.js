"use strict";
// The server draws every result, with users' text escaped. This script only asks and places.
const $ = (id) => document.getElementById(id);
// The token stays in the address, so a reload keeps it and each server's tab has its own.
const token = new URLSearchParams(location.search).get("token");

async function send(path, body, type, signal) {
  const options = { method: "POST", headers: { "Content-Type": type }, body, signal };
  if (token) options.headers.Authorization = `Bearer ${token}`;
  // location.href may hold a password, and fetch refuses such an address.
  const address = new URL(`workbench/${path}`, location.origin + location.pathname);
  const reply = await fetch(address, options).catch(() => {
    throw new Error("The server did not answer. Check that it is still running.");
  });
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => ({}));
  const message = said.detail ?? `The server answered ${reply.status}. Try again soon.`;
  throw new Error(message, { cause: said });
}

// Every action runs through this, so that no failure is silent.
async function attempt(action) {
  $("problem").textContent = "";
  try {
    await action();
  } catch (error) {
    $("problem").textContent = error.message;
    $("problem").scrollIntoView({ block: "nearest" });
  }
}

const on = (target, event, action) => target.addEventListener(event, (it) => attempt(() => action(it)));

