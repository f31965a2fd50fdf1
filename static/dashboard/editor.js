// Line numbers for the protocol editor, a jump to an error's line, and an unsaved-text warning.
"use strict";

const source = document.getElementById("source");
const gutter = source.previousElementSibling;
const getLines = () => source.value.split("\n");

function renderLineNumbers() {
  gutter.textContent = getLines().map((_, index) => index + 1).join("\n");
  gutter.scrollTop = source.scrollTop;
}

source.addEventListener("scroll", () => (gutter.scrollTop = source.scrollTop));
source.addEventListener("input", () => {
  source.toggleAttribute("data-unsaved", true);
  renderLineNumbers();
});
source.form.addEventListener("submit", () => source.removeAttribute("data-unsaved"));
addEventListener("beforeunload", (event) => {
  if (source.hasAttribute("data-unsaved")) event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  const line = Number(target.dataset.line);
  if (!line) return;
  const start = getLines().slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  source.focus();
  source.setSelectionRange(start, start + (getLines()[line - 1] ?? "").length);
  const height = parseFloat(getComputedStyle(source).lineHeight);
  source.scrollTo(0, line * height - source.clientHeight / 2);
});

renderLineNumbers();
