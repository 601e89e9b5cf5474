"use strict";
// The decisions are a list of steps on top of those that the page came with. Undo takes one off.
const data = JSON.parse(document.getElementById("state").textContent);
const $ = (id) => document.getElementById(id);
const STORED = `reot-review-1-${data.key}`;
const TILES = 48;
const keyOf = (row) => `${row.id} ${row.label} ${row.path}`;
const loosely = (name) => name.normalize("NFKC").replace(/[\s_]+/g, " ").trim().toLowerCase();
const sections = new Map(data.names.map((name, place) => [name, $(`class-${place}`)]));

let steps = [], saved = "[]", state, listed = [], place = 0, filter = null;

function replay(own) {
  // `final` has each class of the user's files, and `now` each that this page came with.
  const final = new Map(Object.entries(data.classes));
  const now = new Map(data.names.map((name) => [name, name]));
  const rows = new Map(data.decided.map((row) => [keyOf(row), { ...row }]));
  for (const step of own) {
    if (step.row) {
      rows.set(keyOf(step.row), { ...step.row });
      continue;
    }
    const moves = new Map(step.moves);
    for (const names of [final, now])
      for (const [first, name] of names) if (moves.has(name)) names.set(first, moves.get(name));
    // A reviewer has named what the picture shows, which a new order of the list does not change.
    if (!step.isOrder)
      for (const row of rows.values()) if (moves.has(row.new_label)) row.new_label = moves.get(row.new_label);
  }
  const names = new Set([...now.values(), ...[...rows.values()].map((row) => row.new_label)]);
  names.delete(null);
  return { final, now, rows, names };
}

// Whether a class of the user's files loses its name, and not by trading it with others.
function isGivenUp(final, name) {
  const seen = new Set();
  let own = final.has(name) ? final.get(name) : name;
  while (own !== name && own !== null && !seen.has(own)) {
    seen.add(own);
    own = final.has(own) ? final.get(own) : own;
  }
  return own !== name;
}

function take(step) {
  const next = replay([...steps, step]);
  const reused = step.moves && [...next.names].find((name) => isGivenUp(next.final, name));
  if (reused) return say(`One file cannot say that, since ${reused} is also the old name of another class. Save, run reot init, and audit the labels that it writes.`);
  steps.push(step);
  changed();
  if (step.row || !isOpen(listed[place])) advance();
  draw();
}

function undo() {
  const step = steps.pop();
  if (!step) return say("There is nothing to undo.");
  changed();
  if (step.row) {
    const find = () => listed.findIndex((item) => keyOf(item) === keyOf(step.row));
    if (find() < 0) choose(null);
    place = Math.max(0, find());
  }
  draw();
}

function changed() {
  const before = state;
  state = replay(steps);
  say("");
  try {
    localStorage.setItem(STORED, JSON.stringify({ steps, saved, labels: data.labels }));
  } catch {
    say("This browser does not keep your work, so save it before you leave.");
  }
  const same = (a, b) => a.size === b.size && [...a].every((name) => b.has(name));
  if (before && same(before.names, state.names) && [...state.now].every(([a, b]) => before.now.get(a) === b)) return;
  for (const [name, section] of sections) {
    const own = state.now.get(name);
    section.querySelector(".fate").textContent = own === name ? "" : own === null ? "dropped" : `→ ${own}`;
  }
  const names = [...state.names].sort();
  $("names").replaceChildren(...names.map((name) => new Option(name, name)));
  $("filter").replaceChildren(new Option("every class", ""), ...names.map((name) => new Option(name, name)));
  const current = listed[place];
  choose(state.names.has(filter) ? filter : null);
  if (listed.includes(current)) place = listed.indexOf(current);
}

const labelOf = (item) => state.now.get(item.label);
const isOpen = (item) => item && labelOf(item) !== null && !state.rows.has(keyOf(item));

function choose(name) {
  filter = name;
  $("filter").value = name ?? "";
  listed = data.items.filter((item) => name === null || labelOf(item) === name);
  place = Math.max(0, listed.findIndex(isOpen));
}

function advance() {
  const later = listed.findIndex((item, index) => index > place && isOpen(item));
  const next = later < 0 ? listed.findIndex(isOpen) : later;
  if (next >= 0) place = next;
  else say("All of these are decided. Save them with S.");
}

function decide(name) {
  const item = listed[place];
  if (item) take({ row: { path: item.path, label: item.label, id: item.id, new_label: name } });
}

function accept() {
  const name = listed[place] && state.now.get(listed[place].suggested);
  if (name) decide(name);
  else say("There is no suggestion to accept.");
}

function say(text) {
  $("message").textContent = text;
}

// A typed name is a class if it is one's name, its earlier name, or the start of only one.
function known(text, byStart) {
  if (state.names.has(text)) return text;
  if (state.final.get(text)) return state.final.get(text);
  const fitting = (fits) => [...state.names].filter((name) => fits(loosely(name), loosely(text)));
  let found = fitting((name, typed) => name === typed);
  if (!found.length && byStart) found = fitting((name, typed) => name.startsWith(typed));
  return found.length === 1 ? found[0] : null;
}

// `answer` returns what is wrong with a name, if anything is.
function ask(question, answer) {
  $("question").textContent = question;
  $("objection").textContent = $("typed").value = "";
  $("asking").onsubmit = (event) => {
    event.preventDefault();
    const objection = answer($("typed").value.trim().normalize("NFC"));
    if (objection) $("objection").textContent = objection;
    else $("ask").close();
  };
  $("ask").showModal();
}

function otherClass() {
  let doubted = null;
  if (!listed[place]) return;
  ask("Which class is it?", (text) => {
    const name = text && known(text, text !== doubted);
    if (!text || (!name && state.final.has(text))) return "Type the name of a class.";
    if (!name && text !== doubted) {
      doubted = text;
      return `${text} is no class yet. Press Enter again to add it.`;
    }
    decide(name || text);
  });
}

// That of the row which has the focus, or else that of the picture under review.
function classMeant(origin) {
  const section = origin.closest("[data-class]");
  const first = section ? data.names[section.dataset.class] : listed[place]?.label;
  return state.now.get(first) ?? say("That class is dropped. Undo brings it back.");
}

function withClass(act) {
  return (origin) => {
    const name = classMeant(origin);
    if (name) act(name, origin);
  };
}

const move = (name, to) => void (to !== name && take({ moves: [[name, to]] }));

function rename(name) {
  ask(`Rename the class ${name} to:`, (text) => {
    const other = known(text, false);
    if (!text) return "Type a name.";
    return other && other !== name ? `${other} is a class already. To merge the two, press M.` : move(name, text);
  });
}

function merge(name, origin) {
  const into = state.now.get(data.names[origin.dataset.into]);
  if (into) return move(name, into);
  ask(`Merge the class ${name} into:`, (text) =>
    text && known(text, true) ? move(name, known(text, true)) : "Type the name of a class.");
}

function onlyClass() {
  ask("Show only this class, or with no name all:", (text) => {
    if (text && !known(text, true)) return "Type the name of a class.";
    choose(text ? known(text, true) : null);
    draw();
  });
}

function acceptOrder() {
  const moves = Object.entries(data.order);
  if (moves.every(([name]) => state.now.get(name) === name)) take({ moves, isOrder: true });
  else say("Some of those classes have changed already. Undo that first.");
}

function enlarge() {
  const item = listed[place];
  if (!item) return;
  $("large-crop").hidden = $("large-box").hidden = !item.crop;
  $("large-crop").src = item.crop ?? "";
  $("large-photo").src = data.photos[item.photo] ?? "";
  $("large-path").textContent = item.path;
  ["left", "top", "width", "height"].forEach((side, index) => {
    $("large-box").style[side] = `${(100 * item.box[index]) / item.size[index % 2]}%`;
  });
  if (!$("large").open) $("large").showModal();
}

function cell(text) {
  const isFormula = /^[=+\-@\t\r]/.test(text) && !/^[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$/.test(text);
  return `"${(isFormula ? "'" : "") + text.replaceAll('"', '""')}"`;
}

function save() {
  const items = new Map(data.items.map((item) => [keyOf(item), item]));
  const named = new Set([...state.final.keys(), ...state.final.values()]);
  const rows = [
    ...[...state.final].filter(([label, name]) => label !== name).map(([label, new_label]) => ({ label, new_label })),
    ...[...state.names].filter((name) => !named.has(name)).map((label) => ({ label, new_label: label })),
    ...[...state.rows].map(([key, row]) => ({ ...items.get(key), ...row })),
  ];
  if (!rows.length) return say("Nothing is decided yet.");
  const header = ["path", "label", "suggested", "score", "split", "id", "new_label", "drop"];
  const lines = rows.map((row) => ({ ...row, drop: row.new_label === null ? "x" : "" }))
    .map((row) => header.map((column) => cell(String(row[column] ?? ""))).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([[header.join(","), ...lines, ""].join("\r\n")], { type: "text/csv" }));
  link.download = "decisions.csv";
  link.click();
  saved = JSON.stringify(steps);
  changed();
  draw();
}

function fateOf(item) {
  const row = state.rows.get(keyOf(item));
  if (!row) return labelOf(item) ?? "dropped";
  return row.new_label === null ? "dropped" : row.new_label === labelOf(item) ? "kept" : `→ ${row.new_label}`;
}

const tiles = new Map();

function tileOf(item) {
  if (!tiles.has(item)) {
    const tile = $("tile").content.firstElementChild.cloneNode(true);
    tile.querySelector("img").src = item.crop ?? data.photos[item.photo] ?? "";
    tile.onclick = () => {
      place = listed.indexOf(item);
      draw();
      enlarge();
    };
    tiles.set(item, tile);
  }
  const tile = tiles.get(item);
  tile.className = `${isOpen(item) ? "" : "decided"} ${item === listed[place] ? "current" : ""}`;
  tile.querySelector("bdi").textContent = fateOf(item);
  return tile;
}

function drawClass(which, name) {
  $(which).textContent = state.now.get(name) ?? "nothing";
  const examples = [...(sections.get(name)?.querySelectorAll("img") ?? [])].slice(0, 3);
  $(`${which}-examples`).replaceChildren(...examples.map((image) => image.cloneNode()));
}

function draw() {
  const item = listed[place], done = listed.filter((each) => !isOpen(each)).length;
  const unsaved = saved === JSON.stringify(steps) ? "" : "; not saved yet";
  $("progress").textContent = `${done} of ${listed.length} decided${unsaved}`;
  $("card").hidden = !item;
  const start = place - (place % TILES);
  $("tiles").replaceChildren(...listed.slice(start, start + TILES).map(tileOf));
  if (!item) return;
  const rank = data.items.indexOf(item) + 1;
  $("rank").textContent = `${rank}. ${isOpen(item) ? "" : fateOf(item)}`;
  $("past-stop").hidden = data.stop === null || rank <= data.stop;
  $("about").textContent = `score ${item.score.toFixed(2)}, ${item.split}, ${item.path}`;
  $("picture").src = item.crop ?? data.photos[item.photo] ?? "";
  drawClass("label", item.label);
  drawClass("suggested", item.suggested);
  if ($("large").open) enlarge();
}

function step(by) {
  place = Math.max(0, Math.min(listed.length - 1, place + by));
  draw();
}

const ACTIONS = {
  k: () => listed[place] && decide(labelOf(listed[place])),
  a: accept,
  c: otherClass,
  d: () => decide(null),
  r: withClass(rename),
  m: withClass(merge),
  x: withClass((name) => move(name, null)),
  u: undo,
  f: onlyClass,
  l: () => ($("large").open ? $("large").close() : enlarge()),
  o: () => Object.keys(data.order).length && acceptOrder(),
  s: save,
  arrowleft: () => step(-1),
  arrowright: () => step(1),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase(), held = event.ctrlKey || event.metaKey;
  const action = held ? { z: undo, s: save }[key] : ACTIONS[key];
  if (!action || event.altKey || $("ask").open || event.target === $("filter")) return;
  event.preventDefault();
  // A key must not decide a picture that is out of sight.
  const isOfPicture = !held && ("kacd".includes(key) || ("rmx".includes(key) && !event.target.closest("[data-class]")));
  const { top, bottom } = $("card").getBoundingClientRect();
  if (isOfPicture && !$("large").open && (bottom < 60 || top > innerHeight - 60)) $("card").scrollIntoView();
  else action(event.target);
});
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-key]");
  if (button) ACTIONS[button.dataset.key](button);
});
$("filter").onchange = () => {
  choose($("filter").value || null);
  $("filter").blur();
  draw();
};
$("ask").onclose = () => $("typed").blur();

function restore() {
  try {
    const stored = JSON.parse(localStorage.getItem(STORED));
    // If the labels have changed since, the user may have corrected their order at its source.
    if (stored) [steps, saved] = [stored.steps.filter((x) => !x.isOrder || stored.labels === data.labels), stored.saved];
  } catch {
    // `changed` says so.
  }
  changed();
  draw();
}
// From another tab. One of an earlier audit would answer each write with its own.
addEventListener("storage", (event) => event.key === STORED && JSON.parse(event.newValue)?.labels === data.labels && restore());
restore();
