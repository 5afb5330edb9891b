// Ctrl+S or Cmd+S saves. The focused input loses the focus first, which applies its text.
document.addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "s") {
    event.preventDefault();
    const focusedElement = document.activeElement;
    focusedElement.blur();
    setTimeout(() => {
      emitEvent("save_shortcut");
      focusedElement.focus();
    }, 50);
  }
});

// Leaving the page needs a confirmation if a file is unsaved, or if an edit exists only in this browser tab.
let unappliedInput = null;
document.addEventListener("input", ({ target }) => (unappliedInput = target.closest("input, textarea")));
document.addEventListener("change", () => (unappliedInput = null), true);
window.addEventListener("beforeunload", (event) => {
  if (unappliedInput === document.activeElement || document.querySelector(".modified-marker, [data-has-unsent-records]")) {
    event.preventDefault();
  }
});

// The editor's theme is chosen on the server, which cannot see the system's color scheme.
window.addEventListener("load", () => {
  emitEvent("theme_detected", window.matchMedia("(prefers-color-scheme: dark)").matches);
});

// The server replaces a screen's elements. The focus then moves to the equivalent of the element that had it.
const FOCUSABLE_SELECTOR = "button, input, textarea, [tabindex]";
let lastFocused = null;

function getFocusKey(element) {
  return `${element.tagName} ${element.getAttribute("aria-label") ?? element.textContent}`;
}

function findElementsByKey(key) {
  return [...document.querySelectorAll(FOCUSABLE_SELECTOR)].filter((element) => getFocusKey(element) === key);
}

document.addEventListener("focusin", ({ target }) => {
  if (target.isContentEditable) {
    lastFocused = null;
  } else if (target.closest(".page")) {
    const key = getFocusKey(target);
    lastFocused = { element: target, key, index: findElementsByKey(key).indexOf(target) };
  }
});
document.addEventListener("pointerdown", () => (lastFocused = null), true);

new MutationObserver(() => {
  if (lastFocused && !lastFocused.element.isConnected && document.activeElement === document.body) {
    findElementsByKey(lastFocused.key)[lastFocused.index]?.focus();
  }
}).observe(document.body, { childList: true, subtree: true });
