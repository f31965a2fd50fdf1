// Stores the personal link that an open link redirected to. When the same browser consents again,
// the form names that session, so that one person does not become two workers.
const PENDING_KEY = "pending_join_key";

function readStoredPath() {
  try {
    return localStorage.getItem(`joined:${location.pathname}`);
  } catch {
    return null;
  }
}

function storePersonalPath() {
  const personalPath = location.pathname.match(/^\/w\/[\w-]+\//)?.[0];
  if (!personalPath) return;
  try {
    localStorage.removeItem(PENDING_KEY);
    if (!document.referrer.startsWith(`${location.origin}/join/`)) return;
    localStorage.setItem(`joined:${new URL(document.referrer).pathname}`, personalPath);
  } catch {
    // Storage is denied. Only the form's `join_key` and the personal link identify the worker.
  }
}

// If the response to an earlier consent was lost, its `join_key` leads to the worker it created.
function reusePendingJoinKey({ target: form, submitter }) {
  const keyInput = form.elements.join_key;
  if (!keyInput || submitter?.name !== "agree") return;
  try {
    keyInput.value = localStorage.getItem(PENDING_KEY) ?? keyInput.value;
    localStorage.setItem(PENDING_KEY, keyInput.value);
  } catch {
    // Storage is denied, so the form keeps its own key.
  }
}

function showStoredSession() {
  const storedPath = readStoredPath();
  const notice = document.getElementById("returning");
  if (!notice || !storedPath) return;
  notice.querySelector("a").href = storedPath;
  for (const element of document.querySelectorAll(".returning")) element.hidden = false;
  const tokenInput = document.querySelector("[name=previous_token]");
  if (tokenInput) tokenInput.value = storedPath.split("/")[2];
}

storePersonalPath();
showStoredSession();
addEventListener("submit", reusePendingJoinKey);
// Another tab can consent while this one is open.
for (const eventType of ["storage", "submit"]) addEventListener(eventType, showStoredSession);
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelector("[name=previous_token]")?.form.reset();
  showStoredSession();
});
