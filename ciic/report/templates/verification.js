"use strict";
const byId = (id) => document.getElementById(id);
const { cards, threshold } = JSON.parse(byId("data").textContent);
const isDoubted = (claim) => claim.probability !== null && claim.probability < threshold;
let canSave = true;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// By the caption and the sentence, so that a page which is written again keeps the work too.
const keyOf = (card, change) => `ciic ${card.key} ${change.start}`;

function load(card, change) {
  try {
    change.chosen = localStorage.getItem(keyOf(card, change));
  } catch {
    [change.chosen, canSave] = [null, false];
  }
}

function choose(card, change, text) {
  change.chosen = text;
  try {
    localStorage.setItem(keyOf(card, change), text);
  } catch {
    canSave = false;
  }
  count();
}

// Places count code points, as Python's do. This follows `changed` in pruning.py.
function corrected(card) {
  let letters = [...card.text];
  for (const change of [...card.changes].reverse()) {
    const after = change.chosen ?? change.after;
    let [head, tail] = [letters.slice(0, change.start).join(""), letters.slice(change.end).join("")];
    if (!after) {
      const gaps = [head.match(/\s*$/)[0], tail.match(/^\s*/)[0]];
      const gap = gaps[+(gaps[1].split("\n").length > gaps[0].split("\n").length)];
      [head, tail] = [head.trimEnd(), tail.trimStart()];
      head += head && tail ? gap : "";
    }
    letters = [...(head + after + tail)];
  }
  return letters.join("");
}

function frame(card) {
  const [width, height] = card.size;
  const element = make("div", { className: "frame" }, make("img", { src: card.picture ?? "", alt: card.file }));
  for (const thing of card.objects.filter((each) => each.box)) {
    const [left, top, right, bottom] = thing.box;
    const box = make("div", { className: "box" + (isDoubted(thing) ? " doubtful" : ""), title: thing.words });
    const edges = [top / height, 1 - right / width, 1 - bottom / height, left / width];
    box.style.inset = edges.map((edge) => `${100 * edge}%`).join(" ");
    box.dataset.name = thing.name;
    element.append(box);
  }
  return element;
}

// Names stand beside the photo, where they hide nothing. Pointing at one shows its box alone.
function pointing(element, name, picture) {
  const light = (on) => () => {
    picture.classList.toggle("pointed", on);
    for (const box of picture.querySelectorAll(".box")) box.classList.toggle("lit", on && box.dataset.name === name);
  };
  for (const event of ["mouseenter", "focus"]) element.addEventListener(event, light(true));
  for (const event of ["mouseleave", "blur"]) element.addEventListener(event, light(false));
  return element;
}

function legend(card, picture) {
  const chips = [...card.objects, ...card.claims].map((claim) => {
    const text = `${claim.words} ${claim.probability?.toFixed(2) ?? "unknown"}`;
    const chip = make("span", { className: "chip" + (isDoubted(claim) ? " flagged" : ""), tabIndex: 0 }, text);
    return pointing(chip, claim.name, picture);
  });
  return make("p", { className: "quiet" }, ...chips);
}

function caption(card, picture) {
  const letters = [...card.text];
  const spans = [...card.objects, ...card.claims].flatMap((claim) => claim.spans.map((span) => [...span, claim]));
  const element = make("p", { className: "caption" });
  let place = 0;
  for (const [start, end, claim] of spans.sort((a, b) => a[0] - b[0])) {
    if (start < place) continue;
    const word = make(isDoubted(claim) ? "mark" : "b", {}, letters.slice(start, end).join(""));
    element.append(letters.slice(place, start).join(""), pointing(word, claim.name, picture));
    place = end;
  }
  element.append(letters.slice(place).join(""));
  return element;
}

function correction(card, change) {
  load(card, change);
  const text = make("textarea", { rows: 2, placeholder: "The sentence is removed", ariaLabel: "The corrected sentence" });
  const [accept, reject] = ["Accept", "Reject"].map((name) => make("button", { className: name.toLowerCase() }, name));
  const state = make("span", { className: "quiet state" });
  const show = () => {
    const names = new Map([[null, "not yet reviewed"], [change.after, "accepted"], [change.before, "rejected"]]);
    state.textContent = names.get(change.chosen) ?? "edited";
    [accept.ariaPressed, reject.ariaPressed] = [change.chosen === change.after, change.chosen === change.before];
  };
  const set = (value) => () => {
    text.value = value ?? text.value;
    choose(card, change, text.value.trim());
    show();
  };
  [accept.onclick, reject.onclick, text.oninput] = [set(change.after), set(change.before), set()];
  text.value = change.chosen ?? change.after;
  show();
  return make("div", { className: "change" }, make("del", {}, change.before), text, make("div", {}, accept, " ", reject, " ", state));
}

function enlarge(card) {
  const picture = frame(card);
  picture.style.width = `min(86vw, ${(74 * card.size[0]) / card.size[1]}vh)`;
  byId("large").lastElementChild.replaceChildren(picture, legend(card, picture));
  byId("large").showModal();
}

function build(card) {
  const picture = frame(card);
  const opener = make("button", { className: "enlarge", ariaLabel: `Enlarge ${card.file}`, onclick: () => enlarge(card) }, picture);
  const unchecked = card.unchecked.length ? ` \u00b7 not checked: ${card.unchecked.join(", ")}` : "";
  const details = make("p", { className: "quiet" }, card.file + unchecked);
  const changes = card.changes.map((change) => correction(card, change));
  return make("figure", { className: "card review" },
    make("div", {}, opener, legend(card, picture)),
    make("figcaption", {}, caption(card, picture), ...changes, details));
}

function count() {
  const changes = cards.flatMap((card) => card.changes);
  const shown = cards.filter((card) => !card.element.hidden).length;
  const done = changes.filter((change) => change.chosen !== null).length;
  const warning = canSave ? "" : " This browser does not keep your work, so download it.";
  byId("status").textContent = `${shown} shown; ${done} of ${changes.length} corrections reviewed.${warning}`;
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const wanted = [() => true, (card) => card.changes.length, (card) => card.changes.some((c) => c.chosen === null)];
  for (const card of cards) {
    const text = `${card.file} ${card.text}`.toLowerCase();
    card.element.hidden = !(words.every((word) => text.includes(word)) && wanted[byId("show").selectedIndex](card));
  }
  count();
}

function download() {
  const rows = [...cards].sort((a, b) => a.row - b.row).map((card) => {
    const row = { row: card.row, image_id: card.image_id, file: card.file, original: card.caption };
    return JSON.stringify({ ...row, caption: card.changes.length ? corrected(card) : card.caption }) + "\n";
  });
  make("a", { href: URL.createObjectURL(new Blob(rows)), download: "reviewed.jsonl" }).click();
}

for (const card of cards) byId("cards").append((card.element = build(card)));
[byId("search").oninput, byId("show").onchange, byId("download").onclick] = [filter, filter, download];
filter();
