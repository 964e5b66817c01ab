// Keeps the page current, and adds a few conveniences. Every screen and every button also works without it.

const EVERY = 3000; // milliseconds between refreshes
const WHILE_LOADING = 150;
const AFTER_TYPING = 200;
const PATIENCE = 30000;
const AFTER_MOVING = 1200;
const GOOD_NEWS = 6000;

const main = document.querySelector("main");
const outOfDate = document.getElementById("out-of-date");
const updates = document.getElementById("updates");
document.documentElement.classList.add("scripted");

// ---- Changing the page in place. Nodes that stay are never rebuilt or moved, so scroll, focus and selection stay too.

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

const hasFocus = (node) => node.contains(document.activeElement);

// Only the part that differs is replaced, so that a selection of the rest stays. One in a table or a listing holds its
// text back, as the reader is about to copy it.
function morphText(old, text) {
  const isToCopy = old.parentElement.closest("td, pre") && !old.parentElement.closest(".state");
  if (old.data === text || (isToCopy && isSelected(old))) return;
  let start = 0;
  let end = 0;
  const shortest = Math.min(old.length, text.length);
  while (start < shortest && old.data[start] === text[start]) start++;
  while (end < shortest - start && old.data.at(-1 - end) === text.at(-1 - end)) end++;
  old.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

// What the reader types stays, and so does a form's mark. Buttons under the pointer stay as the reader saw them: the
// server refuses one that is out of date.
const STAYS = "[data-typed], [name=once], [data-moved], .actions:has(:is(button, .button):not(:disabled):hover)";

function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return morphText(old, fresh.data);
  if (old.matches(STAYS) || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // the reader opens and closes things
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// Pairs each fresh child with an old one: by its id, or else with the next that has the same tag.
function morphChildren(old, fresh) {
  const keyOf = (node) => [node.nodeName, node.getAttribute?.("id"), node.getAttribute?.("action")].join(" ");
  const unpaired = new Map();
  for (const child of old.childNodes) {
    if (!unpaired.has(keyOf(child))) unpaired.set(keyOf(child), []);
    unpaired.get(keyOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const partner = unpaired.get(keyOf(child))?.shift();
    if (partner) morph(partner, child);
    return partner ?? child;
  });

  // A row that has dropped off its table stays for as long as the reader is using it.
  const left = new Set();
  for (const child of [...unpaired.values()].flat()) {
    if (child.matches?.("tr, .lane") && (hasFocus(child) || isSelected(child))) left.add(child);
    else child.remove();
  }

  let next = old.firstChild;
  for (const child of wanted) {
    while (left.has(next)) next = next.nextSibling;
    // Focus can be given back after a move, but a selection cannot. So the selection wins if only one can stay put.
    const isInUse = child.parentNode === old && (getSelection().isCollapsed ? hasFocus(child) : isSelected(child));
    const liesAhead = () => next?.compareDocumentPosition(child) & Node.DOCUMENT_POSITION_FOLLOWING;
    if (child === next || (isInUse && liesAhead())) next = child.nextSibling;
    else if (!isInUse) old.insertBefore(child, next);
  }
}

// A button that an update has moved under the pointer would get a click that was meant for what was there before. So it
// is switched off for a moment.
const BUTTONS = "form[method=post] button";
let pointer;
for (const type of ["pointermove", "pointerdown"]) addEventListener(type, (event) => (pointer = event));

function morphPage(fresh) {
  const underPointer = () => pointer && document.elementFromPoint(pointer.clientX, pointer.clientY);
  const before = underPointer()?.closest(BUTTONS);
  morph(main, fresh);
  const button = underPointer()?.closest(BUTTONS);
  if (button && button !== before) {
    const switchOff = (isOff) => (button.disabled = button.toggleAttribute("data-moved", isOff));
    switchOff(true);
    setTimeout(switchOff, AFTER_MOVING, false);
  }
}

// ---- Refreshing. A hidden tab asks for nothing.

let timer;
let request;
let isPaused = false;
let currentAt = new Date();

function warn(reason) {
  const time = currentAt.toLocaleTimeString("en-GB", { timeZone: zone.dataset.zone, timeZoneName: "short" });
  const text = `${reason} What you see is from ${time}.`;
  if (outOfDate.textContent !== text) outOfDate.textContent = text;
  outOfDate.hidden = false;
}

function refreshLater() {
  clearTimeout(timer);
  if (isPaused || document.hidden || !main.hasAttribute("data-live")) return;
  timer = setTimeout(refresh, main.hasAttribute("data-loading") ? WHILE_LOADING : EVERY);
}

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const giveUp = setTimeout(() => mine.abort(), PATIENCE);
  try {
    const options = { headers: { "Pgwake-Refresh": "1" }, redirect: "manual", signal: mine.signal };
    const response = await fetch(location.href, options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("html[data-root] main");
    const failure = page.querySelector("#failure h1");
    main.removeAttribute("data-loading");
    if (!fresh) {
      warn(response.status >= 500 ? "The page's server has failed." : "You are no longer logged in. Reload the page.");
    } else if (failure && !document.getElementById("failure")) {
      warn(`${failure.textContent}. This page keeps trying.`);
    } else if (!failure && document.getElementById("failure")) {
      location.reload();
    } else {
      const focused = document.activeElement;
      morphPage(fresh);
      if (focused !== document.activeElement) focused.focus({ preventScroll: true });
      document.title = page.title;
      outOfDate.hidden = true;
      currentAt = new Date();
    }
  } catch {
    if (request !== mine) return;
    main.removeAttribute("data-loading");
    warn("The page's server cannot be reached. This page keeps trying.");
  } finally {
    clearTimeout(giveUp);
  }
  refreshLater();
}

if (main.hasAttribute("data-live")) {
  document.addEventListener("visibilitychange", () => (document.hidden || isPaused ? refreshLater() : refresh()));
  addEventListener("pageshow", (event) => event.persisted && location.reload()); // its forms may have been used
  updates.hidden = false;
  updates.addEventListener("click", () => {
    isPaused = !isPaused;
    updates.textContent = isPaused ? "Resume updates" : "Pause updates";
    if (isPaused) refreshLater();
    else refresh();
  });
  refreshLater();
}

// ---- The reader's time zone.

const zone = document.getElementById("zone");
const otherZone = zone.dataset.zone === "UTC" ? Intl.DateTimeFormat().resolvedOptions().timeZone : "UTC";
if (otherZone !== zone.dataset.zone && main.hasAttribute("data-live")) {
  zone.textContent = `Show them in ${otherZone}`;
  zone.hidden = false;
  zone.addEventListener("click", () => {
    const path = document.documentElement.dataset.root || "/";
    const secure = location.protocol === "https:" ? "; secure" : "";
    document.cookie = `pgwake_zone=${otherZone}; path=${path}; max-age=31536000; samesite=lax${secure}`;
    location.reload();
  });
}

// ---- Searching as one types.

const filters = document.getElementById("filters");
let pause;
filters?.addEventListener("input", () => {
  clearTimeout(pause);
  pause = setTimeout(() => {
    const address = new URL(filters.action);
    address.search = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
    history.replaceState(null, "", address);
    refresh();
  }, AFTER_TYPING);
});

// ---- Good news goes by itself. A warning stays until it is closed.

for (const message of document.querySelectorAll(".message")) {
  message.querySelector(".close").addEventListener("click", () => message.remove());
  if (message.matches(".good")) setTimeout(() => message.remove(), GOOD_NEWS);
}

// ---- A flow that is wider than the screen starts with this job in view.

const step = document.querySelector(".step[aria-current]");
if (step) {
  const [box, frame] = [step, step.closest(".scrolls")].map((node) => node.getBoundingClientRect());
  step.closest(".scrolls").scrollLeft = box.left - frame.left - (frame.width - box.width) / 2;
}

// ---- Copying. A browser offers the clipboard only on HTTPS and localhost, so elsewhere this selects the text.

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const text = target.previousElementSibling;
  try {
    await navigator.clipboard.writeText(text.textContent);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(text);
  }
});
