// The server renders all HTML. This module logs in, keeps the page current, and runs the actions.
import { morph } from "./morph.js";

// The server responds at least every 5 s, except for the first view of a large cluster.
const staleAfter = 15_000;
const retryAfter = 2_000;

const $ = (selector) => document.querySelector(selector);
const main = $("main");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function request(path, { headers, ...options } = {}) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${localStorage.getItem("key")}`, ...headers } });
  const text = await response.text();
  if (!response.ok) throw Object.assign(new Error(text), { status: response.status });
  return { text, version: response.headers.get("Snapshot-Version") };
}

function show(element, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const focused = document.activeElement;
  morph(element, template.content);
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true }); // An element that moves loses the focus.
}

async function logIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  // After a failure, the key of an earlier login may still work.
  await request("/login", { method: "POST", headers: { Authorization: `Bearer ${token}` } }).then(({ text }) => localStorage.setItem("key", text), () => {});
}

let shownAt;
function warn(cause) {
  const text = shownAt ? `This data is stale. It is from ${shownAt.toLocaleTimeString()}. ${cause}` : cause;
  if ($("#connection").textContent !== text) $("#connection").textContent = text;
  $("#connection").hidden = false;
}

// follow shows each new snapshot, until it is called again. A hidden tab asks for none, so the server can stop watching.
let following;
async function follow() {
  following?.abort();
  if (document.hidden) return;
  const { signal } = (following = new AbortController());
  if (Date.now() - shownAt > staleAfter) warn("Updating…");
  for (let shown = 0; !signal.aborted; ) {
    const overdue = setTimeout(warn, staleAfter, "Waiting for yurtadm dashboard to respond.");
    try {
      const { text, version } = await request(`/view${location.pathname}${location.search}`, { signal, headers: { "Snapshot-Version": shown } });
      show(main, text);
      [shown, shownAt, $("#connection").hidden] = [version, new Date(), true];
      document.title = `${$("h1").textContent} · yurtadm`;
      loadSections();
    } catch (error) {
      if (signal.aborted) return;
      if (!shownAt) main.replaceChildren();
      if (error.status === 401) warn("This browser is not logged in. Open the last address that yurtadm dashboard has printed: each works once.");
      else warn(error.status ? error.message : "yurtadm dashboard cannot be reached. Is it still running?");
      shown = 0;
      await sleep(retryAfter);
    } finally {
      clearTimeout(overdue);
    }
  }
}

// loadSections fills each element that has data-src: once, or again after the seconds in data-every.
const loaded = new WeakMap();
function loadSections() {
  for (const section of main.querySelectorAll("[data-src]")) {
    const { src, every = Infinity } = section.dataset;
    const last = loaded.get(section);
    if (last?.src === src && Date.now() - last.time < every * 1000) continue;
    const load = { src, time: Date.now() };
    loaded.set(section, load);
    request(`/view${src}`).then(
      ({ text }) => loaded.get(section) === load && show(section, text),
      (error) => (section.textContent = `This section cannot be loaded: ${error.message}`),
    );
  }
}

// A form's fields are the query of the page's address.
function applyForm(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  follow();
}

function confirmAction(button) {
  const { rollout, question } = button.dataset;
  const [output, close, confirm] = [$("output"), $("#close"), $("#confirm")];
  $("#question").textContent = question;
  [output.textContent, output.className, close.textContent] = ["", "", "Cancel"];
  [confirm.textContent, confirm.hidden] = [button.textContent, false];
  close.onclick = () => $("dialog").close();
  confirm.onclick = async () => {
    [output.textContent, close.textContent, confirm.hidden] = ["Running…", "Close", true];
    close.focus();
    const [text, state] = await request("/actions", { method: "POST", body: new URLSearchParams({ rollout, question }) }).then(
      ({ text }) => [text || "Done.", "healthy"],
      (error) => [error.status ? error.message : "The connection was lost. The history shows whether the action has run.", "problem"],
    );
    if ($("#question").textContent === question) [output.textContent, output.className] = [text, `state ${state}`];
    loaded.delete($("#history"));
  };
  $("dialog").showModal();
}

main.addEventListener("input", ({ target }) => target.form?.hasAttribute("data-instant") && applyForm(target.form));
main.addEventListener("submit", (event) => {
  event.preventDefault();
  event.target.parentElement.querySelector(":scope > [data-src]")?.remove(); // So that it is read again.
  applyForm(event.target);
});
main.addEventListener("click", ({ target }) => target.dataset.action && confirmAction(target));
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input") && $("[name=q]")) {
    event.preventDefault();
    $("[name=q]").focus();
  }
});
addEventListener("hashchange", () => logIn().then(follow));
for (const link of document.querySelectorAll("header a")) link.ariaCurrent = link.pathname === location.pathname ? "page" : null;

await logIn();
document.addEventListener("visibilitychange", follow);
follow();
