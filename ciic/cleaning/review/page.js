"use strict";
const byId = (id) => document.getElementById(id);
const [editor, search, view] = ["result", "search", "view"].map(byId);
// Requests take turns, so that fast keys act on the captions that they were meant for.
let [card, run, queue, typing, isDirty] = [null, null, Promise.resolve(), null, false];
// This tab's decisions, each with its caption's name and its revisions before and after.
const decided = JSON.parse(sessionStorage.getItem("decided") ?? "[]");
const keepDecided = () => sessionStorage.setItem("decided", JSON.stringify(decided.slice(-1000)));
// The captions whose last decision was not saved, and how many captions this walk has known of.
const unsaved = new Map();
let known = 0;
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function tell(note) {
  const files = [...unsaved.values()].join(", ");
  byId("note").textContent = `${note} ${unsaved.size ? `Not saved, so decide again: ${files}` : ""}`.trim();
}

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
  button.onclick = (event) => event.detail > 1 || press(number + 1);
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
  byId("copies").textContent = card.copies > 1 ? `${card.copies} rows have this photo and caption. A decision holds for all of them.` : "";
  byId("chance").textContent = card.trouble ? `not checked: ${card.trouble}` : `probability ${card.probability.toFixed(2)} that all of it holds`;
  byId("caption").replaceChildren(...card.pieces.map(word));
  byId("changes").replaceChildren(...card.changes.map(change));
  byId("state").textContent = card.state;
  if (!isDirty && editor.value !== card.result) editor.value = card.result;
  byId("saved").textContent = isDirty || unsaved.has(card.name) ? "not saved" : card.revision ? "saved" : "";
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
  let reply = await ask(more);
  const { captions, checked, total, open } = reply.progress;
  if (!more.step && !(more.name && known)) known = captions;
  // Doubtful captions that were checked meanwhile may stand before this place in the order.
  if (more.step === "next" && captions > known && !reply.card?.doubtful && !["reviewed", "sample"].includes(view.value)) {
    const late = await ask({ view: "open-doubtful", since: known });
    [reply, known] = [late.card ? late : reply, captions];
  }
  const end = `There are no more in this direction. Doubtful and left: ${open}.`;
  tell(reply.card ? "" : checked < total ? "No more so far. Captions are still being checked." : more.step ? end : "No caption matches.");
  // What was typed meanwhile belongs to the caption that is shown.
  if (isDirty || (!reply.card && more.step)) return;
  run = reply.run;
  show(reply.card);
  if (how) history[how](null, "", `#${place(card ? { name: card.name } : {})}`);
}

// Sends the state that is wanted for the caption on the screen. Returns whether it now holds.
async function decide(state) {
  if (!card) return false;
  const { name, revision, file } = card;
  const body = JSON.stringify({ name, revision, sample: view.value === "sample", ...state });
  byId("saved").textContent = "saving";
  let answer, reply;
  try {
    answer = await fetch("decide", { method: "POST", headers: { "X-Run": run }, body });
    reply = await answer.json();
  } catch {
    reply = { note: "The server does not answer, so nothing more is saved. Start it again." };
  }
  const isSaved = Boolean(answer?.ok && reply.card);
  // A conflict shows the decision that holds, so nothing is left open.
  if (isSaved || answer?.status === 409) unsaved.delete(name);
  else unsaved.set(name, file);
  // What was typed stays in its field, and can be saved over the other tab's decision.
  if ("text" in state) isDirty = !isSaved || editor.value !== state.text;
  run = reply.run ?? run;
  show(reply.card ?? card);
  if (reply.progress) report(reply.progress);
  if (!isSaved) byId("saved").textContent = "not saved";
  else if (!state.undo && card.revision !== revision) decided.push({ name, before: revision, after: card.revision });
  keepDecided();
  tell(reply.note);
  return isSaved && !reply.note;
}

async function saveTyped() {
  clearTimeout(typing);
  return !isDirty || decide({ text: editor.value });
}

async function undo() {
  if (isDirty) {
    isDirty = false;
    unsaved.delete(card.name);
    tell("");
    return show(card);
  }
  const last = decided.at(-1);
  if (!last) return tell("This tab has no decision left to undo.");
  if (last.name !== card?.name) await go({ name: last.name });
  decided.pop();
  if (last.name !== card?.name) return;
  if (await decide({ undo: true, revision: last.after })) {
    // The decision before it holds again, under a new revision.
    for (const each of decided) if (each.name === last.name && each.after === last.before) each.after = card.revision;
  } else if (unsaved.has(last.name)) decided.push(last);
  keepDecided();
}

async function switchChange(number) {
  if (!(await saveTyped()) || !card?.changes[number]) return;
  const rejected = card.changes.filter((each, k) => each.rejected !== (k === number));
  await decide({ rejected: rejected.map((each) => each.start) });
}

const step = (way) => go({ name: card?.name ?? "", step: way });
const onward = (state) => async () => (await saveTyped()) && card && (await decide(state())) && step("next");
const ACTIONS = {
  a: onward(() => ({ dropped: false })),
  r: onward(() => ({ rejected: card.changes.map((each) => each.start) })),
  d: onward(() => ({ dropped: true })),
  j: () => step("next"),
  k: () => step("back"),
  u: undo,
};
const AT_ONCE = { e: () => editor.focus(), "/": () => search.focus(), z: enlarge };

function press(key) {
  if (key in AT_ONCE) AT_ONCE[key]();
  else if (key in ACTIONS) later(ACTIONS[key]);
  else if (key > 0) later(() => switchChange(key - 1));
  else return false;
  return true;
}

function enlarge() {
  byId("large").lastChild.src = byId("photo").src;
  byId("large").open ? byId("large").close() : byId("large").showModal();
}

// Another tab, a restart of the server and newly checked captions all show up here.
async function look() {
  const reply = await ask(card ? { name: card.name } : {});
  if (!card) return reply.card && go({}, "replaceState");
  if (!reply.card || isDirty) return;
  const isDecided = reply.card.revision !== card.revision;
  if (reply.run !== run) tell("");
  if (isDecided || reply.run !== run || reply.card.copies !== card.copies) {
    run = reply.run;
    show(reply.card);
  }
  if (isDecided) tell("Another tab has just decided on this caption.");
}

function fromAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  [view.value, search.value] = [given.get("view") ?? "all", given.get("q") ?? ""];
  later(() => go({ name: given.get("name") ?? "" }, null));
}

document.onkeydown = (event) => {
  if (byId("large").open) return void (event.key === "z" && enlarge());
  // The menu keeps its arrows, and leaves the letters to us.
  const isField = event.target.matches("input, textarea") || (event.target === view && event.key.length > 1);
  if (isField && (event.key === "Escape" || (event.key === "Enter" && event.target !== editor))) {
    event.target.blur();
    event.preventDefault();
  }
  if (isField || event.ctrlKey || event.metaKey || event.altKey) return;
  // A key that is held down would decide on captions that nobody has seen.
  if (event.repeat && /^[ardu\d]$/.test(event.key)) return;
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
for (const button of document.querySelectorAll("[data-key]")) {
  // The second half of a double click would decide on the next caption.
  button.onclick = (event) => (event.detail > 1 && "ardu".includes(button.dataset.key)) || press(button.dataset.key);
}
window.onbeforeunload = () => isDirty || unsaved.size > 0 || undefined;
window.onpopstate = fromAddress;
fromAddress();
setInterval(() => later(look), 2000);
