"use strict";
const element = (id) => document.getElementById(id);
const { names, cells, pictures, texts, pairs, key } = JSON.parse(element("questions").textContent);
const STORE = `dlms-answers-1-${key}`;
const FILE = `answers-${key}.csv`;
const WORDS = { s: "same", d: "different", k: "skipped" };
const KEYS = { s: "same", d: "different", k: "skip", u: "undo", backspace: "undo" };

// One letter of WORDS for each pair so far.
let answers = "";
let saved = null;

function withStore(use) {
  try {
    use(localStorage);
  } catch {
    element("warning").hidden = false;
  }
}

function restore() {
  withStore((store) => (answers = store.getItem(STORE) ?? history.state?.[STORE] ?? ""));
  show();
}

function record(changed) {
  answers = changed;
  withStore((store) => store.setItem(STORE, answers));
  // A local file's storage can come back empty after a quick reload; the history entry does not.
  history.replaceState({ [STORE]: answers }, "");
  show();
}

function count(letter) {
  return answers.split(letter).length - 1;
}

function show() {
  const pair = pairs[answers.length];
  element("pair").hidden = !pair;
  element("finished").hidden = Boolean(pair);
  pair?.forEach((item, side) => {
    const [image, text, caption] = element("pair").children[side].children;
    image.hidden = !pictures.length;
    if (pictures.length) image.src = pictures[item];
    text.textContent = texts[item] ?? "";
    caption.textContent = names[item];
  });
  for (const id of ["same", "different", "skip"]) element(id).disabled = !pair;
  element("undo").disabled = !answers;
  element("save").disabled = !count("s") && !count("d");
  Object.assign(element("progress"), { max: pairs.length || 1, value: answers.length });
  element("position").textContent = pair ? `pair ${answers.length + 1} of ${pairs.length}` : "done";
  element("last").textContent = answers && `Pair ${answers.length}: ${WORDS[answers.at(-1)]}`;
  const tally = Object.entries(WORDS).map(([letter, word]) => `${count(letter)} ${word}`).join(", ");
  element("tally").textContent = saved === answers ? `${tally}. Saved as ${FILE}.` : `${tally}.`;
}

function save() {
  const lines = [...answers].flatMap((letter, index) =>
    letter === "k" ? [] : [[...pairs[index].map((item) => cells[item]), WORDS[letter]].join(",")],
  );
  // The byte-order mark tells spreadsheets that the file is UTF-8.
  const file = new Blob(["\ufeff", ["a,b,relation", ...lines, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: FILE }).click();
  saved = answers;
  show();
}

element("same").onclick = () => record(answers + "s");
element("different").onclick = () => record(answers + "d");
element("skip").onclick = () => record(answers + "k");
element("undo").onclick = () => record(answers.slice(0, -1));
element("save").onclick = save;

addEventListener("keydown", (event) => {
  // A key that is held down would answer pairs that nobody saw.
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // On a keyboard with other letters, the key's place counts.
  const letter = /^[\x20-\x7e]+$/.test(event.key) ? event.key : event.code.replace("Key", "");
  element(KEYS[letter.toLowerCase()])?.click();
});
// The same page in a second tab must not overwrite answers given in the first.
addEventListener("storage", (event) => event.key === STORE && restore());
addEventListener("beforeunload", (event) => {
  if (!element("warning").hidden && answers && saved !== answers) event.preventDefault();
});
restore();
