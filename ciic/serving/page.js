const $ = (id) => document.getElementById(id);
// Text is only ever appended, so it cannot become markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}
const ticked = (type, checked, onchange) => make("input", { type, name: type, checked, onchange });

// Each photo has its `file` and `name`, the regions that are `off`, and its last `row` and `look`.
let [about, photos, chosen, running] = [null, [], null, null];
// What was typed for an earlier model, until one has that field again.
const kept = new Map();

function control({ name, label, kind, default: value, least, most, choices }) {
  const numbers = { type: "number", min: least, max: most, step: kind === "int" ? 1 : "any" };
  const type = { int: numbers, float: numbers, bool: { type: "checkbox" } }[kind];
  const input = choices.length
    ? make("select", {}, ...choices.map((each) => new Option(each)))
    : make("input", type);
  input[kind === "bool" ? "checked" : "value"] = value ?? "";
  input.id = `option-${name}`;
  return make("label", {}, label, input, make("small"));
}

function mark(name, problem) {
  $(`option-${name}`).nextSibling.textContent = problem;
  $(`option-${name}`).parentNode.classList.toggle("refused", Boolean(problem));
}

// Only what differs from the model's own settings, as on the command line.
function options() {
  const query = new URLSearchParams();
  for (const { name, kind, default: own } of about.options) {
    const input = $(`option-${name}`);
    const value = String(kind === "bool" ? input.checked : input.value);
    mark(name, input.validationMessage);
    if (value !== String(own ?? "") && (value || input.type !== "number")) query.set(name, value);
  }
  if (!$("options").checkValidity()) throw new Error("Correct the marked values.");
  return query;
}

async function post(route, query, { file }, signal) {
  if (!file.size) return { error: "The file is empty." };
  if (file.size > about.most_bytes) return { error: "The photo is too large. Scale it down." };
  const body = await file.arrayBuffer().catch(() => null);
  if (!body) return { error: "The file has changed or is gone. Drop it in again." };
  const reply = await fetch(`${route}?${query}`, { method: "POST", body, signal });
  const answer = await reply.json();
  if (reply.ok) return answer;
  if ([415, 422].includes(reply.status)) return { error: answer.error.replace("The upload: ", "") };
  const said = answer.error.toLowerCase().replaceAll("-", "_");
  const wrong = reply.status === 400 && about.options.find(({ name }) => said.includes(name));
  if (wrong) mark(wrong.name, answer.error);
  throw new Error(answer.error);
}

// Only the newest call goes on, so what is shown always belongs to the settings that are shown.
async function refresh() {
  running?.abort();
  const { signal } = (running = new AbortController());
  document.body.classList.add("busy");
  $("download").disabled = $("trouble").hidden = true;
  try {
    const now = await (await fetch("about", { signal })).json();
    if (now.model !== about?.model) {
      const typed = (about?.options ?? []).filter(({ name, kind, choices, default: own }) =>
        kind === "str" && !choices.length && $(`option-${name}`).value !== (own ?? ""));
      for (const { name } of typed) kept.set(name, $(`option-${name}`).value);
      $("options").replaceChildren(...now.options.map(control));
      for (const [name, value] of kept) {
        if (!$(`option-${name}`)) continue;
        $(`option-${name}`).value = value;
        kept.delete(name);
      }
      $("regions").replaceChildren();
      for (const photo of photos) Object.assign(photo, { off: [], seen: null });
    }
    about = now;
    const query = options();
    const asked = `${about.model} ${query}`;
    for (const photo of photos) if (photo.asked !== asked) photo.row = photo.asked = null;
    photos.forEach(entry);
    for (const photo of new Set(chosen ? [chosen, ...photos] : [])) {
      const seen = photo.off.length ? `${asked} ${photo.off}` : "whole";
      if (photo === chosen && photo.seen !== seen) {
        const more = new URLSearchParams([...query, ...photo.off.map((k) => ["off", k])]);
        Object.assign(photo, { look: await post("look", more, photo, signal), seen });
      }
      if (photo === chosen) show();
      photo.row ??= await post("caption", query, photo, signal);
      photo.asked = asked;
      entry(photo);
      if (photo === chosen) show();
    }
    const failed = photos.filter(({ row }) => row.error).length;
    if (failed) complain(`No caption for ${failed} of ${photos.length}.`);
  } catch (error) {
    if (signal.aborted) return;
    const isOurs = error.name === "Error";
    complain(isOurs ? error.message : "The server does not answer. Is `ciic serve` running?");
    if (chosen) $("caption").textContent = $("confidence").textContent = $("whole").textContent = "";
    $("alternatives").replaceChildren();
  }
  $("download").disabled = !photos.some(({ row }) => row) || Boolean(document.querySelector(".refused"));
  document.body.classList.remove("busy");
}

function complain(message) {
  $("trouble").firstChild.textContent = message;
  $("trouble").hidden = false;
}

const words = (row) => (row ? (row.error ? `Error: ${row.error}` : row.text) : "...");

function entry({ label, name, row }) {
  label.lastChild.textContent = ` ${name}: ${words(row)}`;
  label.className = row?.error ? "broken" : "";
}

function show() {
  const { look, off, row: whole } = chosen;
  const [row, regions] = [look.row ?? whole, look.regions ?? []];
  $("caption").textContent = words(row);
  $("confidence").textContent = row?.confidence == null ? "" : `Confidence ${row.confidence.toFixed(2)}`;
  $("whole").textContent = off.length ? `With all regions: ${words(whole)}` : "";
  const others = (row?.alternatives ?? []).map((each) => `${each.caption} (${each.score.toFixed(2)})`);
  $("alternatives").replaceChildren(...others.map((each) => make("li", {}, each)));
  const boxes = regions.map(([, [x, y, right, bottom]], k) => {
    const box = make("span", { className: off.includes(k) ? "off" : "" }, k + 1);
    box.style.inset = [y, 1 - right, 1 - bottom, x].map((part) => `${100 * part}%`).join(" ");
    return box;
  });
  // The same element stays, as a new one has no height until it has loaded.
  const img = $("picture").querySelector("img") ?? make("img", { alt: chosen.name });
  const picture = look.picture ? [Object.assign(img, { src: look.picture })] : [];
  $("picture").replaceChildren(...picture, ...boxes);
  // Made once for a photo, so that the keyboard keeps its place.
  if ($("regions").children.length) return;
  const toggle = () => {
    chosen.off = [...$("regions").children].flatMap((each, k) => (each.control.checked ? [] : [k]));
    refresh();
  };
  const boxOf = ([name], k) => make("label", {}, ticked("checkbox", !off.includes(k), toggle), ` ${k + 1} ${name}`);
  $("regions").replaceChildren(...regions.map(boxOf));
}

function choose(photo) {
  chosen = photo;
  if (photo.row?.error) photo.row = null;
  for (const id of ["picture", "regions"]) $(id).replaceChildren();
  refresh();
}

function take(named) {
  if (!named.length) return complain("That folder holds no photos.");
  const counts = new Map();
  photos = named.map(([file, path], k) => {
    counts.set(path, (counts.get(path) ?? 0) + 1);
    const photo = { file, off: [], name: counts.get(path) > 1 ? `${path} (${counts.get(path)})` : path };
    photo.label = make("label", {}, ticked("radio", !k, () => choose(photo)), make("span"));
    return photo;
  });
  $("photos").replaceChildren(...photos.map((photo) => photo.label));
  choose(photos[0]);
}

const isPhoto = ([, path]) =>
  !/\/[.]/.test(path) && about.suffixes.some((end) => path.toLowerCase().endsWith(end));
const inFolder = (named) => named.filter(isPhoto).sort((a, b) => (a[1] < b[1] ? -1 : 1));

async function filesIn(item) {
  if (item.isFile) return [[await new Promise((...ends) => item.file(...ends)), item.fullPath.slice(1)]];
  const [reader, items] = [item.createReader(), []];
  for (let more; (more = await new Promise((...ends) => reader.readEntries(...ends))).length; )
    items.push(...more);
  return inFolder((await Promise.all(items.map(filesIn))).flat());
}

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", async (event) => {
  const found = [...event.dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => [item.webkitGetAsEntry(), item.getAsFile()])
    .map(([item, file]) => (item?.isDirectory ? filesIn(item) : [[file, file.name]]));
  if (!found.length) return;
  event.preventDefault();
  take((await Promise.all(found)).flat());
});
for (const input of [$("file"), $("folder")])
  input.onchange = () => {
    const named = [...input.files].map((file) => [file, file.webkitRelativePath || file.name]);
    input.value = "";
    if (named.length) take(input.webkitdirectory ? inFolder(named) : named);
  };

$("download").onclick = () => {
  const formula = new RegExp(`^${about.formula}`);
  // A spreadsheet would run a cell that looks like a formula.
  const cell = (value) => `"${String(value ?? "").replace(formula, "'$&").replaceAll('"', '""')}"`;
  const waiting = { error: "Not captioned yet." };
  const rows = photos.map(({ name, row }) => about.columns.map((key) => ({ file: name, ...(row ?? waiting) })[key]));
  const lines = [about.columns, ...rows].map((row) => `${row.map(cell)}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  make("a", { href, download: "captions.csv" }).click();
};
// What is typed counts once the field is left, since each change may cost a server's fee.
$("options").onchange = refresh;
$("again").onclick = () => {
  for (const photo of photos) if (photo.row?.error) photo.row = photo.seen = null;
  refresh();
};
$("options").onsubmit = (event) => event.preventDefault();
refresh();
