// The server draws every page. This script presses the API's buttons and keeps the page current.

const POLL_MS = 2000;
const TOAST_MS = 12000;
const MAX_UNDOABLE = 500;

const find = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rows = () => all(".queue .opens");
const currentRow = () => document.activeElement.closest(".queue li");

const toast = find("#toast");
const offline = find("#offline");
const held = find("#held");
const useKeys = find("#use-keys");
// Kept for the tab, so that Undo outlasts a change of page. Each token has a list of its own.
const undoKey = `undoable ${document.baseURI}`;
const undoable = () => JSON.parse(sessionStorage[undoKey] ?? "[]");
const keepUndoable = (all) => (sessionStorage[undoKey] = JSON.stringify(all.slice(-MAX_UNDOABLE)));
let work = Promise.resolve();
let toastTimer;
let isPointing = false;

// One job at a time, so that each quick key press acts on the page that the one before it left.
function inTurn(job) {
  work = work.then(job).catch((error) => say(error.message));
  return work;
}

function say(sentence, canUndo = false, duration = TOAST_MS) {
  find("span", toast).textContent = sentence;
  find("button", toast).hidden = !canUndo;
  clearTimeout(toastTimer);
  if (sentence) toastTimer = setTimeout(say, duration, "");
}

async function call(method, url, body) {
  const request = { method, headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, { ...request, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The console does not answer.");
  });
  const answer = await response.json().catch(() => ({}));
  if (answer.preview) location.assign(new URL(answer.preview, document.baseURI));
  if (response.status === 409 && !answer.preview) await refresh();
  if (!response.ok) throw new Error(answer.error ?? `The console failed (${response.status}).`);
  return answer;
}

async function refresh(mayReplace = () => true) {
  const response = await fetch(location.href);
  if (!response.ok) return;
  const html = await response.text();
  const fresh = new DOMParser().parseFromString(html, "text/html");
  document.title = fresh.title;
  replace(find("#status"), fresh.getElementById("status"));
  held.hidden = mayReplace();
  if (!mayReplace()) return;
  const focused = currentRow() ? find(".opens", currentRow()).id : document.activeElement.id;
  for (const region of all("[data-live]")) {
    const next = fresh.getElementById(region.id);
    if (next) replace(region, next);
  }
  Object.assign(document.body.dataset, fresh.body.dataset);
  if (document.activeElement === document.body) {
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

function replace(region, next) {
  const folds = all("details", region);
  all("details", next).forEach((fold, index) => (fold.open = folds[index]?.open));
  if (next.innerHTML === region.innerHTML) return;
  find("#note", next)?.replaceWith(find("#note", region) ?? find("#note", next));
  region.replaceChildren(...next.childNodes);
}

async function press(button) {
  const { post, undo: url, body = "{}" } = button.dataset;
  const place = rows().indexOf(button.closest("li")?.querySelector(".opens"));
  await (post ? change(post, JSON.parse(body)) : undo(url));
  await refresh();
  if (place >= 0 && !currentRow()) rows().slice(0, place + 1).pop()?.focus();
}

async function change(url, body) {
  const note = find("#note");
  const done = await call("POST", url, { ...body, note: note?.value });
  if (note) note.value = "";
  const step = { row: `open-${url.split("/")[3]}`, time: Date.now() };
  if (done.scope) {
    const hidden = `${done.hides.toLocaleString("en")} incident${done.hides === 1 ? "" : "s"}`;
    step.url = `./api/exceptions/${done.number}`;
    step.sentence = `Allowed ${done.scope}. That hid ${hidden}.`;
  } else {
    step.url = `${url}?number=${done.number}`;
    step.sentence = `Marked ${done.incident} ${done.is_attack}.`;
  }
  keepUndoable([...undoable().filter((it) => it.url !== step.url), step]);
  say(step.sentence, true);
}

async function undo(url) {
  const step = undoable().find((it) => it.url === url);
  keepUndoable(undoable().filter((it) => it.url !== url));
  await call("DELETE", url);
  say(step ? `Undone: ${step.sentence}` : "Undone.");
}

async function undoLatest() {
  const latest = undoable().at(-1);
  if (!latest) {
    const button = find("[data-undo]", currentRow() ?? find(".review") ?? toast);
    return button ? press(button) : say("There is nothing to undo.");
  }
  await undo(latest.url);
  await refresh();
  document.getElementById(latest.row)?.focus();
}

function move(step) {
  const links = rows();
  const place = currentRow() ? links.indexOf(find(".opens", currentRow())) + step : 0;
  links[place]?.focus();
}

function onKey(key) {
  if (key === "u") return undoLatest();
  if ("jk".includes(key) && rows().length) return move(key === "j" ? 1 : -1);
  // A row's own buttons answer only while it is the current row.
  const target = all("[data-key]").find(
    (it) => it.dataset.key === key && [null, currentRow()].includes(it.closest(".queue li")),
  );
  if (target?.dataset.post) return press(target);
  if (key === "n" && currentRow()) location.assign(`${find(".opens", currentRow()).href}#note`);
  target?.focus();
  target?.click();
}

// Rows must not shift under a pointer, even a resting one, or take a selection with them.
const isAtRest = () => !isPointing && !String(getSelection());

async function poll() {
  try {
    const pulse = await call("GET", "./api/pulse");
    const shown = JSON.parse(document.body.dataset.pulse);
    const differs = (part) => String(pulse[part]) !== String(shown[part]);
    // While updates are paused, the lamp may be ahead of the pulse that the rest was drawn from.
    const isStale = !held.hidden || document.body.dataset.follows.split(" ").some(differs);
    if (isStale) await refresh(isAtRest);
    offline.hidden = true;
  } catch (error) {
    const warning = `${error.message} This page is no longer kept up to date.`;
    if (offline.textContent !== warning) offline.textContent = warning;
    offline.hidden = false;
  }
  setTimeout(inTurn, POLL_MS, poll);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-post], [data-undo]");
  // The second click of a double click would land on the row that has moved up.
  if (button && event.detail < 2) inTurn(() => press(button));
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !useKeys.checked) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key === "Enter" && event.target.id === "note") {
      event.target.blur();
      if (event.target.value) find("#save-note")?.click();
    }
  } else if (/^[jk]$/.test(event.key) || (/^[tfanuq/?]$/.test(event.key) && !event.repeat)) {
    event.preventDefault();
    // A field takes the focus at once, so that no letter meant for it acts as a key.
    if ("/?".includes(event.key) || (event.key === "n" && find("#note"))) onKey(event.key);
    else inTurn(() => onKey(event.key));
  }
});
document.addEventListener("pointerover", (event) => {
  isPointing = event.pointerType !== "touch" && !!event.target.closest?.(".queue, .actions");
});
document.documentElement.addEventListener("pointerleave", () => (isPointing = false));
document.addEventListener("change", (event) => {
  if (event.target.matches("[role=search] select")) event.target.form.requestSubmit();
});
find("[data-outdates]")?.addEventListener("input", (event) => {
  document.getElementById(event.currentTarget.dataset.outdates)?.remove();
});
find("button", toast).addEventListener("click", () => inTurn(undoLatest));
useKeys.checked = localStorage.keys !== "off";
useKeys.addEventListener("change", () => (localStorage.keys = useKeys.checked ? "on" : "off"));
const latest = undoable().at(-1);
const timeLeft = latest ? latest.time + TOAST_MS - Date.now() : 0;
if (timeLeft > 0) say(latest.sentence, true, timeLeft);
if (location.hash === "#note") find("#note")?.focus();
if (find("#search-on")) location.replace(find("#search-on").href);
setTimeout(inTurn, POLL_MS, poll);
