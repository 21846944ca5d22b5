"use strict";
// A question and its buttons, on the offline page and in the review.
const element = (id) => document.getElementById(id);
const ANSWER_KEYS = { s: "same", d: "different", k: "skip", u: "undo", backspace: "undo" };
// Some browsers report a double tap as two single clicks.
const DOUBLE_TAP_MS = 300;

// Each of the two items has a name, and perhaps a picture and a text. Without any, none is left.
function showPair(items) {
  element("pair").hidden = !items.length;
  element("finished").hidden = items.length > 0;
  items.forEach(({ name, picture, text }, side) => {
    const [image, words, caption] = element("pair").children[side].children;
    image.hidden = !picture;
    if (picture) image.src = picture;
    words.textContent = text ?? "";
    caption.textContent = name;
  });
  for (const id of ["same", "different", "skip"]) element(id).disabled = !items.length;
}

// The letter of a shortcut, or nothing if the key is held, typed into a field, or the browser's.
function shortcut(event) {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return "";
  if (event.target.matches?.("input:not([type=checkbox]), select")) return "";
  // On a keyboard with other letters, the key's place counts.
  return (/^[\x20-\x7e]+$/.test(event.key) ? event.key : event.code.replace("Key", "")).toLowerCase();
}

// Call `act` with "same", "different", "skip" or "undo", but never for a pair that nobody saw.
function onAnswer(act) {
  let tapped = -Infinity;
  element("keys").onclick = (event) => {
    const button = event.target.closest("button");
    const isTapAgain = event.pointerType === "touch" && event.timeStamp - tapped < DOUBLE_TAP_MS;
    tapped = event.timeStamp;
    if (button && !button.disabled && event.detail < 2 && !isTapAgain) act(button.id);
  };
  addEventListener("keydown", (event) => {
    // A held Enter would click the focused button again and again.
    if (event.repeat && event.key === "Enter") event.preventDefault();
    if (element("asking").offsetParent && !document.querySelector("dialog[open]")) {
      element(ANSWER_KEYS[shortcut(event)])?.click();
    }
  });
}
