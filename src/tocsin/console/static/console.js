// The server draws every page. This script presses the API's buttons and keeps the page current.

const POLL_MS = 2000;
const TOAST_MS = 12000;

const find = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rows = () => all(".queue .opens");
const currentRow = () => document.activeElement.closest(".queue li");

const toast = find("#toast");
const offline = find("#offline");
const held = find("#held");
const useKeys = find("#use-keys");
const undoable = [];
let work = Promise.resolve();
let toastTimer;
let isPointing = false;

// One job at a time, so that each quick key press acts on the page that the one before it left.
function inTurn(job) {
  work = work.then(job).catch((error) => say(error.message));
  return work;
}

function say(sentence, canUndo = false) {
  find("span", toast).textContent = sentence;
  find("button", toast).hidden = !canUndo;
  clearTimeout(toastTimer);
  if (sentence) toastTimer = setTimeout(say, TOAST_MS, "");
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
  held.hidden = mayReplace() || !isPointing;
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
  const done = await call("POST", url, { ...body, note: find("#note")?.value });
  const row = `open-${url.split("/")[3]}`;
  if (done.scope) {
    undoable.push({ url: `./api/exceptions/${done.number}`, row });
    const hidden = `${done.hides.toLocaleString("en")} incident${done.hides === 1 ? "" : "s"}`;
    say(`Allowed ${done.scope}. That hid ${hidden}.`, true);
  } else {
    undoable.push({ url: `${url}?number=${done.number}`, row });
    say(`Marked ${done.incident} ${done.is_attack}.`, true);
  }
}

async function undo(url) {
  const index = undoable.findLastIndex((done) => done.url === url);
  if (index >= 0) undoable.splice(index, 1);
  await call("DELETE", url);
  say("Undone.");
}

async function undoLatest() {
  const latest = undoable.at(-1);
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
    if (document.body.dataset.follows.split(" ").some(differs)) await refresh(isAtRest);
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
  } else if (/^[jk]$/.test(event.key) || (/^[tfauq/?]$/.test(event.key) && !event.repeat)) {
    event.preventDefault();
    if ("/?".includes(event.key)) onKey(event.key);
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
if (find("#search-on")) location.replace(find("#search-on").href);
setTimeout(inTurn, POLL_MS, poll);
