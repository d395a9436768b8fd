"use strict";
// Only a page of cards is in the document at once. All text goes in as text nodes.
const PAGE = 48;
const $ = (id) => document.getElementById(id);
const { cards, pictures, systems } = JSON.parse($("data").textContent);
const paired = systems.length > 1;
cards.forEach((card, index) => {
  card.picture = pictures[index];
  card.captions = card.said.map((said) => said.words.join(" "));
  card.text = [card.file, ...card.captions].join("\n").toLowerCase();
});

const sum = (card, part) => card.said.reduce((total, said) => total + part(said), 0);
const gain = (card) => card.said[1].cider - card.said[0].cider;
const orders = [
  ["In file order", () => 0],
  ["Highest CIDEr first", (card) => -sum(card, (said) => said.cider)],
  ["Lowest CIDEr first", (card) => sum(card, (said) => said.cider)],
];
const filters = [["All photos", () => true]];
if (paired) {
  orders.push([`Best for ${systems[0].name}`, gain]);
  orders.push([`Best for ${systems[1].name}`, (card) => -gain(card)]);
  filters.push(["Captions differ", (card) => new Set(card.said.map((said) => plainWords(said).filter(Boolean).join(" "))).size > 1]);
}
if ($("gallery").dataset.checked === "true") {
  const absent = (card) => sum(card, (said) => said.absent.length);
  orders.push(["Most hallucinated first", (card) => -absent(card)]);
  filters.push(["With a hallucinated word", absent], ["With none", (card) => !absent(card)]);
  for (const k of paired ? [0, 1] : []) {
    const only = (card) => card.said[k].absent.length && !card.said[1 - k].absent.length;
    filters.push([`Only ${systems[k].name} hallucinates`, only]);
  }
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function light(frame, boxes, regions) {
  frame.querySelectorAll(".region").forEach((region) => region.remove());
  frame.classList.toggle("lit", regions.length > 0);
  for (const [index, weight] of regions) {
    const [left, top, right, bottom] = boxes[index].map((value) => value / 10);
    const region = element("div", "region");
    region.style.inset = `${top}% ${100 - right}% ${100 - bottom}% ${left}%`;
    region.style.opacity = (0.6 * weight) / Math.max(1, regions[0][1]);
    frame.append(region);
  }
}

function explainOnPointing(node, system, why, place, frame, note) {
  const [probability, regions, ...dictionaries] = why.words[place];
  const show = () => {
    light(frame, system.layouts[why.layout], regions);
    const lines = dictionaries.map((entries, k) => {
      const drawn = entries.map(([entry, weight]) => `${system.names[k][entry]} ${weight}%`);
      return `${["Visual", "Linguistic"][k]} dictionary: ${drawn.join(", ")}`;
    });
    lines.unshift(`“${node.textContent}”: probability ${probability}%`);
    note.replaceChildren(...lines.map((line) => element("span", "", line)));
    note.classList.remove("pinned");
    note.classList.toggle("pinned", note.getBoundingClientRect().bottom > innerHeight);
  };
  const hide = () => {
    light(frame, [], []);
    note.replaceChildren();
  };
  // A caption is one tab stop, and the arrow keys go through its words.
  node.tabIndex = place ? -1 : 0;
  node.addEventListener("keydown", ({ key }) => {
    ({ ArrowLeft: node.previousElementSibling, ArrowRight: node.nextElementSibling })[key]?.focus();
  });
  for (const event of ["mouseenter", "focus"]) node.addEventListener(event, show);
  for (const event of ["mouseleave", "blur"]) node.addEventListener(event, hide);
}

// For each of two captions, the places of the words that the other has too, wherever.
function shared(captions) {
  const words = captions.map(plainWords);
  return words.map((own, k) => {
    const other = new Set(words[1 - k]);
    return new Set(own.flatMap((word, place) => (!word || other.has(word) ? [place] : [])));
  });
}

function plainWords(said) {
  return said.words.map((word) => word.toLowerCase().replace(/\p{P}/gu, ""));
}

function draw(card) {
  const same = paired && shared(card.said);
  const frame = element("div", "frame");
  const note = element("p", "why quiet");
  if (card.picture) {
    const picture = Object.assign(new Image(), { src: card.picture, alt: card.file });
    picture.onload = () =>
      frame.style.setProperty("--shape", picture.naturalWidth / picture.naturalHeight);
    frame.append(picture);
  }
  const captions = card.said.map((said, k) => {
    const words = said.words.flatMap((word, place) => {
      const node = element(said.absent.includes(place) ? "mark" : "span", "word", word);
      if (same && !same[k].has(place)) node.classList.add("differs");
      if (said.why) explainOnPointing(node, systems[k], said.why, place, frame, note);
      return [node, " "];
    });
    const score = element("span", "quiet", `CIDEr\u00a0${Math.round(said.cider)}`);
    const line = element("p", paired ? `caption system-${k}` : "caption", ...words, score);
    line.title = paired ? systems[k].name : "";
    return line;
  });
  const references = element("ul", "", ...card.references.map((text) => element("li", "", text)));
  const details = element("details", "", element("summary", "", card.file), references);
  const notes = card.said.some((said) => said.why) ? [note] : [];
  const stage = card.picture ? [element("div", "stage", frame)] : [];
  const below = element("figcaption", "", ...captions, ...notes, details);
  return element("figure", "card", ...stage, below);
}

let chosen = [];

function showMore() {
  const shown = $("gallery").childElementCount;
  $("gallery").append(...chosen.slice(shown, shown + PAGE).map(draw));
  $("more").hidden = shown + PAGE >= chosen.length;
}

function choose(least = 0) {
  const terms = $("search").value.toLowerCase().split(/\s+/);
  const key = orders[$("sort").selectedIndex][1];
  chosen = cards
    .filter(filters[$("filter").selectedIndex][1])
    .filter((card) => terms.every((term) => card.text.includes(term)))
    .sort((a, b) => key(a) - key(b));
  $("count").textContent = `${chosen.length} of ${cards.length} photos.`;
  $("gallery").replaceChildren();
  do showMore();
  while (!$("more").hidden && $("gallery").childElementCount < least);
}

function restore() {
  choose(history.state?.shown);
  if (history.state) scrollTo(0, history.state.top);
}

const remember = () =>
  history.replaceState({ shown: $("gallery").childElementCount, top: scrollY }, "");

$("sort").append(...orders.map(([name]) => new Option(name)));
$("filter").append(...filters.map(([name]) => new Option(name)));
for (const [id, event] of [["search", "input"], ["sort", "change"], ["filter", "change"]])
  $(id).addEventListener(event, () => (choose(), remember()));
$("more").addEventListener("click", () => (showMore(), remember()));
$("skip").addEventListener("click", () =>
  ($("more").hidden ? $("gallery").querySelector(".card:last-child summary") : $("more"))?.focus(),
);
addEventListener("scrollend", remember);
choose(history.state?.shown);
// After Back, a browser restores the controls late and without an event.
addEventListener("pageshow", (event) => event.persisted || setTimeout(restore));
