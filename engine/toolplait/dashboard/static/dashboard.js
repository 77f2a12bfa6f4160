// Form submission, keyboard shortcuts and polling. Every page is fully rendered on the server.
"use strict";

const CSRF_TOKEN_STORAGE_KEY = "toolplait-key";
const BASE_PATH_STORAGE_KEY = "toolplait-base";
const basePath = document.body.dataset.basePath;
const POLL_INTERVAL_MS = 2000;
const liveButton = document.getElementById("live");

// Unlike cookies, localStorage is scoped to the port, so other local servers cannot read the CSRF token.
const csrfCookieMatch = document.cookie.match(/(?:^|; )toolplait-key=([\w-]+)/);
if (csrfCookieMatch) {
  localStorage.setItem(CSRF_TOKEN_STORAGE_KEY, csrfCookieMatch[1]);
  localStorage.setItem(BASE_PATH_STORAGE_KEY, basePath);
  document.cookie = `${CSRF_TOKEN_STORAGE_KEY}=; max-age=0; path=${basePath}`;
}

// The session cookie is scoped to the base path, so redirect URLs with a missing or stale base path to the stored one.
const redirectInput = document.querySelector(".login [name=redirect_path]");
const storedBasePath = localStorage.getItem(BASE_PATH_STORAGE_KEY);
if (redirectInput && storedBasePath && !document.querySelector("[role=alert]")) {
  if (location.pathname.startsWith(storedBasePath)) localStorage.removeItem(BASE_PATH_STORAGE_KEY);
  else location.replace(storedBasePath + redirectInput.value + location.hash);
}

let isSubmitting = false;
addEventListener("pageshow", () => (isSubmitting = false));
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  // Prevent a double click from submitting a write twice.
  if (isSubmitting || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  isSubmitting = true;
  const value = localStorage.getItem(CSRF_TOKEN_STORAGE_KEY) ?? "";
  form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "_key", value }));
});

// The last server-rendered HTML by region ID. The DOM cannot be compared, because user interaction modifies it.
const renderedHtmlByRegionId = new Map([...document.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));

function isRegionInUse(region) {
  const selection = getSelection();
  if (!selection.isCollapsed && region.contains(selection.anchorNode)) return true;
  if (region.contains(document.activeElement) && !document.activeElement.matches("a[href], summary")) return true;
  if (region.dataset.live !== "forms") return false;
  // Replacing a hovered or edited form could make the user approve a different request, or discard their input.
  const fields = [...region.querySelectorAll("input:not([type=hidden]), textarea, select")];
  return region.matches(":hover") || region.matches(":focus-within") || fields.some((field) => field.value);
}

function replaceRegion(region, updatedRegion) {
  const focusedElement = region.contains(document.activeElement) ? document.activeElement : null;
  const openDetailsIds = [...region.querySelectorAll("details[id][open]")].map((details) => details.id);
  region.replaceWith(updatedRegion);
  for (const id of openDetailsIds) document.getElementById(id)?.setAttribute("open", "");
  if (!focusedElement) return;
  const matchesFocusedElement = (candidate) =>
    focusedElement.matches("a")
      ? candidate.getAttribute("href") === focusedElement.getAttribute("href")
      : candidate.parentNode.id === focusedElement.parentNode.id;
  [...updatedRegion.querySelectorAll(focusedElement.tagName)].find(matchesFocusedElement)?.focus({ preventScroll: true });
}

async function refreshRegions() {
  const regionIds = [...document.querySelectorAll("[data-live]")].map((region) => region.id);
  const response = await fetch(location.href, { headers: { "x-live": regionIds.join(" ") } });
  if (!response.ok) throw new Error(response.statusText);
  const updatedDocument = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const region of document.querySelectorAll("[data-live]")) {
    const updatedRegion = updatedDocument.getElementById(region.id);
    if (!updatedRegion || updatedRegion.innerHTML === renderedHtmlByRegionId.get(region.id) || isRegionInUse(region)) continue;
    renderedHtmlByRegionId.set(region.id, updatedRegion.innerHTML);
    replaceRegion(region, updatedRegion);
  }
}

async function pollForUpdates() {
  if (!document.hidden && !isSubmitting && !sessionStorage.getItem("paused")) {
    const isOffline = await refreshRegions().then(() => false, () => true);
    liveButton.classList.toggle("offline", isOffline);
    liveButton.textContent = isOffline ? "Offline" : "Live";
  }
  setTimeout(pollForUpdates, POLL_INTERVAL_MS);
}

function setPaused(paused) {
  sessionStorage.setItem("paused", paused ? "1" : "");
  liveButton.setAttribute("aria-pressed", String(!paused));
}

function moveRowFocus(offset) {
  const rows = [...document.querySelectorAll("[data-row]")];
  const currentIndex = rows.indexOf(document.activeElement);
  rows[currentIndex < 0 ? Math.max(rows.indexOf(document.querySelector("#selected-call > a")), 0) : currentIndex + offset]?.focus();
}

const showShortcuts = () => document.getElementById("shortcuts").showModal();
const shortcutHandlers = {
  j: () => moveRowFocus(1),
  k: () => moveRowFocus(-1),
  p: () => liveButton.click(),
  "/": () => (document.getElementById("search") ? document.getElementById("search").select() : location.assign(`${basePath}/tools`)),
  "?": showShortcuts,
};
let previousKey = "";

function handleKeyDown(event) {
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    // A form with named submit buttons (approve, decline) requires an explicit choice.
    const shouldSubmit = event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.target.form.querySelector("button[name]");
    if (shouldSubmit) event.target.form.requestSubmit();
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const sectionLink = previousKey === "g" && document.querySelector(`[data-shortcut="${CSS.escape(event.key)}"]`);
  previousKey = event.key;
  if (sectionLink || Object.hasOwn(shortcutHandlers, event.key)) {
    event.preventDefault();
    sectionLink ? sectionLink.click() : shortcutHandlers[event.key]();
  }
}

if (liveButton) {
  setPaused(Boolean(sessionStorage.getItem("paused")));
  liveButton.addEventListener("click", () => setPaused(!sessionStorage.getItem("paused")));
  document.getElementById("show-shortcuts").addEventListener("click", showShortcuts);
  document.addEventListener("keydown", handleKeyDown);
  // Do not poll the distill page: it is static and expensive to render.
  if (!location.pathname.endsWith("/distill")) setTimeout(pollForUpdates, POLL_INTERVAL_MS);
}
