// The workbench's list of a run's documents. It follows workbench_frame.js.
let listed = { words: null, pages: 0 };
let listing = new AbortController();

// Show so many pages of the documents with these words. Asking twice adds nothing.
async function listDocuments(words, pages) {
  listing.abort();
  const { signal } = (listing = new AbortController());
  const moreButton = () => $("documents").querySelector("[data-act=more]");
  if (words !== listed.words) [listed, $("words").value] = [{ words, pages: 0 }, words];
  while (listed.pages < pages && (!listed.pages || moreButton())) {
    const body = JSON.stringify({ words, start: listed.pages && Number(moreButton().dataset.at) });
    const html = await send("search", body, "application/json", signal).then((it) => it.text()).catch((error) => error);
    if (signal.aborted) return;
    if (html instanceof Error) throw html;
    const before = moreButton() === document.activeElement && moreButton().previousElementSibling;
    if (listed.pages++) moreButton().remove();
    else $("documents").replaceChildren();
    $("documents").insertAdjacentHTML("beforeend", html);
    if (before) before.nextElementSibling?.focus();
  }
  markDocument();
}

function markDocument() {
  const { document: id, place } = version?.asked ?? {};
  const buttons = [...document.querySelectorAll(".wb-document")];
  const own = buttons.find(({ dataset }) => dataset.id === id && (!place || Number(dataset.at) === place));
  for (const each of buttons) each.ariaCurrent = each === own ? "true" : null;
}

