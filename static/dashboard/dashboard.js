// Progressive enhancement: every page works without this script.
"use strict";

document.addEventListener("click", async ({ target }) => {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(target)) menu.open = false;
  }
  if (target.matches("[data-copy]")) {
    const field = target.previousElementSibling;
    field.select();
    // navigator.clipboard exists only in a secure context. Otherwise the text stays selected.
    if (!navigator.clipboard) return;
    await navigator.clipboard.writeText(field.value);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 2000);
  }
});

// Ignore a second submit event within DOUBLE_SUBMIT_MS, and prompt if `data-confirm` is set.
const DOUBLE_SUBMIT_MS = 1500;
const submitTimes = new WeakMap();

document.addEventListener("submit", (event) => {
  const { target: form, submitter, timeStamp } = event;
  if (form.getAttribute("method") !== "post" || submitter?.formTarget) return;
  const message = submitter?.dataset.confirm;
  const isDuplicate = timeStamp - (submitTimes.get(form) ?? -Infinity) < DOUBLE_SUBMIT_MS;
  if (isDuplicate || (message && !confirm(message))) event.preventDefault();
  else submitTimes.set(form, timeStamp);
});

// Check `data-max-bytes` before the upload: browsers show no 413 page for an aborted upload.
document.addEventListener("change", ({ target }) => {
  const maxBytes = Number(target.dataset.maxBytes);
  if (!maxBytes) return;
  const size = [...target.files].reduce((sum, file) => sum + file.size, 0);
  const message = `One upload can hold ${maxBytes / 1e6} MB. Gzip the files, or send fewer.`;
  target.setCustomValidity(size > maxBytes ? message : "");
  target.reportValidity();
});

// A response with HX-Refresh reloads the page. If that would discard input, show a notice instead.
const editedFields = new Set();
const stoppedPollers = new WeakSet();

function hasUnsavedValue(field) {
  const isChanged = field.value !== field.defaultValue || field.checked !== field.defaultChecked;
  return field.isConnected && isChanged;
}

document.addEventListener("input", ({ target }) => editedFields.add(target));

document.addEventListener("htmx:beforeOnLoad", (event) => {
  const isRefresh = event.detail.xhr.getResponseHeader("HX-Refresh") === "true";
  if (!isRefresh || ![...editedFields].some(hasUnsavedValue)) return;
  event.preventDefault();
  stoppedPollers.add(event.target);
  event.target.closest(".job")?.setAttribute("hidden", "");
  event.target.querySelector(".job")?.setAttribute("hidden", "");
  document.getElementById("reload-notice").hidden = false;
});

document.addEventListener("htmx:beforeRequest", (event) => {
  if (stoppedPollers.has(event.target)) event.preventDefault();
});
