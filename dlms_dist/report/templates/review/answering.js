// The live questions. `asked` is the one on the screen, and nothing while the next is on its way.
let asked = null;
// Up to this many items, a fit takes seconds, so one that is due runs between two questions.
const QUICK_FIT_ITEMS = 20000;
// The number of answers at which that was last tried. If it fails, the questions go on.
let triedAt = null;

async function loadQuestion() {
  const { layout } = state;
  asked = null;
  const found = await read("question");
  if (found.due && state.items <= QUICK_FIT_ITEMS && (state.task.running || triedAt !== found.answers)) {
    if (!state.task.running && (await write("update", {}))) triedAt = found.answers;
    return () => {
      for (const key of element("keys").children) key.disabled = true;
      element("last").textContent = "Learning from your answers…";
    };
  }
  const seen = await Promise.all(looksOf(found.items.map((item) => item.row), "pair"));
  return () => {
    showPair(found.items.map((item, side) => ({ name: item.name, ...seen[side] })));
    element("undo").disabled = !found.last;
    element("last").textContent = found.last?.words ?? "";
    const due = found.due && !state.task.running && "An update would now make the questions sharper.";
    element("estimate").replaceChildren(make("p", make("b", `${count(found.answers, "answer")}. `), found.verdict.sentence), make("p", due));
    asked = { ...found, layout };
  };
}

onAnswer(async (button) => {
  if (!asked) return;
  const { items, last, layout } = asked;
  asked = null;
  const same = { same: true, different: false, skip: null }[button];
  try {
    if (button === "undo") await write("undo", { id: last.id });
    else await write("answer", { pair: items.map((item) => item.row), same }, layout);
  } catch (error) {
    fail(error);
  }
  draw();
});
