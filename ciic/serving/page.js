// Each request has a ticket. The page is busy until the newest is answered.
window.ticket = 0;
window.takeTicket = () => {
  document.body.classList.add("busy");
  return ++window.ticket;
};
// `answered` is below zero if there is nothing to download.
window.settle = (answered) => {
  document.body.classList.toggle("busy", Math.abs(answered) !== window.ticket);
  return { __type__: "update", interactive: answered === window.ticket };
};

// A folder's photos are named by their paths.
async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((done, fail) => entry.file(done, fail));
    return [new File([file], entry.fullPath.slice(1))];
  }
  const [reader, entries] = [entry.createReader(), []];
  for (let more; (more = await new Promise((...ends) => reader.readEntries(...ends))).length; )
    entries.push(...more.filter((each) => !each.name.startsWith(".")));
  entries.sort((a, b) => (a.name < b.name ? -1 : 1));
  const photos = entries.filter((each) => !each.isFile || window.photoName.test(each.name));
  return (await Promise.all(photos.map(filesIn))).flat();
}

async function dropped(input, items) {
  const found = [...items]
    .filter((item) => item.kind === "file")
    .map((item) => [item.webkitGetAsEntry(), item.getAsFile()])
    .map(([entry, file]) => (entry?.isDirectory ? filesIn(entry) : [file]));
  const transfer = new DataTransfer();
  for (const file of (await Promise.all(found)).flat()) transfer.items.add(file);
  document.body.classList.toggle("no-photos", !transfer.files.length);
  if (!transfer.files.length) return;
  input.files = transfer.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
}

// Gradio's drop zone is only a part of the page, and a drop elsewhere would leave the page.
for (const kind of ["dragover", "drop"]) {
  addEventListener(
    kind,
    (event) => {
      const input = document.querySelector("#file input[type=file]");
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      if (kind === "drop" && input) dropped(input, event.dataTransfer.items);
    },
    true,
  );
}

// The page is busy from the start of an upload, unless Gradio will refuse it as too large.
addEventListener(
  "change",
  ({ target: { files } }) => {
    if (!files?.length || [...files].some((file) => file.size > window.mostBytes)) return;
    document.body.classList.remove("no-photos");
    window.takeTicket();
  },
  true,
);
