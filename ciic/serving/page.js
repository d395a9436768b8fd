// Gradio's drop zone is only a part of the page, and a drop elsewhere would leave the page.
for (const kind of ["dragover", "drop"]) {
  addEventListener(
    kind,
    (event) => {
      const input = document.querySelector("#file input[type=file]");
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      if (kind === "drop" && input) {
        input.files = event.dataTransfer.files;
        input.dispatchEvent(new Event("change", { bubbles: true }));
      }
    },
    true,
  );
}
