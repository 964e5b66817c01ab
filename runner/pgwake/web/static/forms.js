// Conveniences for the page's forms. The server does not rely on any of them.

const AFTER_TYPING = 200; // milliseconds
const WHILE_SENDING = 10000;

// ---- A second click would only cut short the answer to the first. The server carries a form out once in any case.

let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (performance.now() - sentAt < WHILE_SENDING) event.preventDefault();
  else sentAt = performance.now();
});
addEventListener("pageshow", () => (sentAt = -Infinity));

// ---- Previewing as one types.

const form = document.querySelector("form[data-preview]");
const preview = document.getElementById("preview");
let pause;
let request;

async function showPreview() {
  request?.abort();
  const mine = (request = new AbortController());
  const body = new URLSearchParams(new FormData(form));
  body.delete("once");
  try {
    const options = { method: "POST", body, redirect: "manual", signal: mine.signal };
    const response = await fetch(form.dataset.preview, options);
    if (!response.ok) throw new Error(response.statusText);
    preview.replaceChildren(...new DOMParser().parseFromString(await response.text(), "text/html").body.childNodes);
    if (!preview.querySelector(".refusal")) clearRefusal();
    makeRoomForPreview();
  } catch {
    if (request === mine) preview.textContent = "The preview could not be loaded.";
  }
}

// On a phone the preview is below the field that is being filled in, which so goes to the top of the screen.
function makeRoomForPreview() {
  const fields = document.activeElement.closest("[data-when]");
  const { top, bottom } = preview.getBoundingClientRect();
  if (top >= fields?.getBoundingClientRect().bottom && bottom > visualViewport.height) fields.scrollIntoView();
}

function clearRefusal() {
  const field = form.querySelector("[aria-invalid]");
  field?.removeAttribute("aria-invalid");
  field?.setAttribute("aria-describedby", `help-${field.name}`);
  for (const note of document.querySelectorAll("#refusal, #not-saved")) if (!preview.contains(note)) note.remove();
}

form?.addEventListener("input", ({ target }) => {
  const way = target.closest("[data-when]")?.dataset.when;
  if (way && !form.elements.when.value) form.elements.when.value = way;
  if (target.hasAttribute("aria-invalid") || (target.name === "when" && !form.querySelector("[aria-invalid]"))) {
    clearRefusal();
  }
  if (form.id === "job-form") remember();
  clearTimeout(pause);
  pause = setTimeout(showPreview, AFTER_TYPING);
});

for (const preset of document.querySelectorAll(".presets button")) {
  preset.addEventListener("click", () => {
    form.elements.schedule.value = preset.value;
    form.elements.schedule.dispatchEvent(new Event("input", { bubbles: true }));
  });
}

// ---- Going back. A field that was edited returns with the fingerprint of what it showed then, so that saving notices
// a change that somebody has made since. The other fields, and those that were saved, show the job as it is now.

const job = document.getElementById("job-form");
const untouched = job && Object.fromEntries(new FormData(job));

function remember() {
  const typed = Object.fromEntries(new FormData(job));
  const edited = Object.keys(typed).filter((name) => typed[name] !== untouched[name]);
  const names = [...edited, ...edited.map((name) => `shown_${name}`), "once"].filter((name) => name in typed);
  history.replaceState(Object.fromEntries(names.map((name) => [name, typed[name]])), "");
}

if (job && history.state && performance.getEntriesByType("navigation")[0]?.type === "back_forward") {
  for (const [name, value] of Object.entries(history.state)) {
    const column = name.replace(/^shown_/, "");
    if (history.state[column] === untouched[column]) continue;
    const field = job.elements.namedItem(name);
    if (field) field.value = value;
    field?.closest?.("details")?.setAttribute("open", "");
  }
  showPreview();
}
