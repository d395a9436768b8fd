"use strict";
const byId = (id) => document.getElementById(id);
const [editor, search, view] = ["result", "search", "view"].map(byId);
// Requests take turns, so that fast keys act on the captions that they were meant for.
let [card, run, queue, typing, isDirty] = [null, null, Promise.resolve(), null, false];
const decided = [];
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const tell = (note) => (byId("note").textContent = note);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function later(work) {
  queue = queue.then(work).catch(() => tell("The server does not answer, so nothing more is saved. Start it again."));
}

function word(piece) {
  if (piece.probability === undefined) return piece.text;
  const element = make(piece.doubted ? "mark" : "span", { tabIndex: 0 }, piece.text);
  element.onmouseenter = element.onfocus = () => {
    byId("why").textContent = `\u201c${piece.text}\u201d: probability ${piece.probability.toFixed(2)}`;
    byId("box").hidden = !piece.box;
    const [left, top, right, bottom] = piece.box ?? [];
    byId("box").style.inset = [top, 1 - right, 1 - bottom, left].map(percent).join(" ");
  };
  element.onmouseleave = element.onblur = unpoint;
  return element;
}

function unpoint() {
  [byId("why").textContent, byId("box").hidden] = ["", true];
}

function change(each, number) {
  const causes = each.doubts.map((doubt) => `\u201c${doubt.words}\u201d ${doubt.probability.toFixed(2)}`);
  const why = causes.length ? `Doubted: ${causes.join(", ")}` : "It speaks of what has gone.";
  const button = make("button", { ariaPressed: !each.rejected }, make("kbd", {}, number + 1), each.rejected ? " Rejected" : " Taken");
  button.onclick = () => press(number + 1);
  const words = each.pieces.map(([tag, text]) => make(tag, {}, text));
  return make("li", { className: each.rejected ? "rejected" : "" }, button, make("span", {}, ...words, make("small", { className: "quiet" }, why)));
}

function show(shown) {
  card = shown;
  document.querySelector("main").hidden = !card;
  if (!card) return;
  const address = `photo/${card.id}?${run}`;
  if (byId("photo").getAttribute("src") !== address) byId("photo").src = address;
  document.querySelector("main").className = card.state === "dropped" ? "dropped" : "";
  byId("photo").alt = byId("file").textContent = card.file;
  byId("chance").textContent = card.trouble ? `not checked: ${card.trouble}` : `probability ${card.probability.toFixed(2)} that all of it holds`;
  byId("caption").replaceChildren(...card.pieces.map(word));
  byId("changes").replaceChildren(...card.changes.map(change));
  byId("state").textContent = card.state;
  if (!isDirty && editor.value !== card.result) editor.value = card.result;
  byId("saved").textContent = isDirty ? "not saved" : card.revision ? "saved" : "";
  unpoint();
}

function report(progress) {
  const waiting = progress.checked < progress.total ? ` Checked so far: ${progress.checked} of ${progress.total}.` : "";
  byId("progress").textContent = `Reviewed: ${progress.reviewed} of ${progress.captions}. Doubtful and left: ${progress.open}.${waiting} ${progress.failure}`;
  const { sample } = progress;
  const found = sample && `False among those that passed: ${sample.false} of ${sample.drawn}, or ${percent(sample.false / sample.drawn)} (95% interval ${percent(sample.low)} to ${percent(sample.high)}).`;
  const how = view.value === "sample" ? " Accept a true caption, and edit or drop a false one. Skip none." : "";
  byId("sample").textContent = (found ?? "") + how;
  byId("stale").hidden = !progress.stale;
  byId("stale").firstChild.textContent = `Decisions that are not applied, as their caption or photo has changed: ${progress.stale}`;
  byId("stale").lastChild.replaceChildren(...progress.stale_shown.map((text) => make("li", {}, text)));
}

const place = (more) => new URLSearchParams({ view: view.value, q: search.value, ...more });

async function ask(more) {
  const reply = await (await fetch(`card?${place(more)}`)).json();
  report(reply.progress);
  return reply;
}

async function go(more, how = "pushState") {
  if (!(await saveTyped())) return;
  const reply = await ask(more);
  const isWaiting = reply.progress.checked < reply.progress.total;
  tell(reply.card ? "" : isWaiting ? "No more so far. Captions are still being checked." : more.step ? "There are no more." : "No caption matches.");
  // What was typed meanwhile belongs to the caption that is shown.
  if (isDirty || (!reply.card && more.step)) return;
  run = reply.run;
  show(reply.card);
  if (how) history[how](null, "", `#${place(card ? { id: card.id } : {})}`);
}

async function act(kind, more) {
  if (!card) return false;
  byId("saved").textContent = "saving";
  const body = JSON.stringify({ id: card.id, revision: card.revision, kind, sample: view.value === "sample", ...more });
  const answer = await fetch("decide", { method: "POST", headers: { "X-Run": run }, body });
  const reply = await answer.json();
  // What was typed stays in its field, and can be saved over the other tab's decision.
  if (kind === "edit") isDirty = !answer.ok || editor.value !== more.text;
  if (reply.card) show(reply.card);
  if (reply.progress) report(reply.progress);
  if (!answer.ok) byId("saved").textContent = "not saved";
  else if (kind !== "undo") decided.push(card.id);
  tell(reply.note);
  return answer.ok && !reply.note;
}

async function saveTyped() {
  clearTimeout(typing);
  return !isDirty || act("edit", { text: editor.value });
}

const onward = (kind) => async () => (await saveTyped()) && (await act(kind)) && go({ id: card.id, step: "next" });
const ACTIONS = {
  a: onward("accept"),
  r: onward("keep"),
  d: onward("drop"),
  j: () => go({ id: card?.id ?? "", step: "next" }),
  k: () => go({ id: card?.id ?? "", step: "back" }),
  async u() {
    if (isDirty) return (isDirty = false), tell(""), show(card);
    if (card?.state === "not reviewed" && decided.length) await go({ id: decided.at(-1) });
    if (decided.includes(card?.id)) decided.splice(decided.lastIndexOf(card.id), 1);
    await act("undo");
  },
};
const AT_ONCE = { e: () => editor.focus(), "/": () => search.focus(), z: enlarge };

function press(key) {
  if (key in AT_ONCE) AT_ONCE[key]();
  else if (key in ACTIONS) later(ACTIONS[key]);
  else if (key > 0) later(async () => (await saveTyped()) && card?.changes[key - 1] && act("toggle", { start: card.changes[key - 1].start }));
  else return false;
  return true;
}

function enlarge() {
  byId("large").lastChild.src = byId("photo").src;
  byId("large").open ? byId("large").close() : byId("large").showModal();
}

// Another tab, a restart of the server and newly checked captions all show up here.
async function look() {
  const reply = await ask(card ? { id: card.id } : {});
  if (!card) return reply.card && go({}, "replaceState");
  const isSame = String(reply.card?.key) === String(card.key);
  if (reply.run !== run && isSame) [run] = [reply.run, tell("")];
  else if (reply.run !== run && reply.card && !isDirty) await go({}, "replaceState");
  else if (isSame && reply.card.revision !== card.revision && !isDirty) {
    show(reply.card);
    tell("Another tab has just decided on this caption.");
  }
}

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  [view.value, search.value] = [given.get("view") ?? "all", given.get("q") ?? ""];
  later(() => go({ id: given.get("id") ?? "" }, null));
}

document.onkeydown = (event) => {
  const isField = event.target.matches("input, textarea, select");
  if (isField && (event.key === "Escape" || (event.key === "Enter" && event.target !== editor))) {
    event.target.blur();
    event.preventDefault();
  }
  if (isField || event.ctrlKey || event.metaKey || event.altKey) return;
  if (press({ ArrowRight: "j", ArrowLeft: "k" }[event.key] ?? event.key)) event.preventDefault();
};
editor.oninput = () => {
  [isDirty, byId("saved").textContent] = [true, "not saved"];
  clearTimeout(typing);
  typing = setTimeout(() => later(saveTyped), 1000);
};
editor.onblur = () => later(saveTyped);
search.oninput = () => later(() => go({}, search.value.length === 1 ? "pushState" : "replaceState"));
view.onchange = () => later(() => go({}));
byId("photo").onload = ({ target }) => byId("frame").style.setProperty("--shape", target.naturalWidth / target.naturalHeight);
byId("zoom").onclick = enlarge;
for (const button of document.querySelectorAll("[data-key]")) button.onclick = () => press(button.dataset.key);
window.onbeforeunload = () => isDirty || undefined;
window.onpopstate = fromAddress;
fromAddress();
setInterval(() => later(look), 2000);
