// Fetches queries, shows them in the form of answering.js, and sends the answers.
const token = new URLSearchParams(location.search).get("token");
const KEYS = { c: "skip", l: "later", u: "undo", m: "recent", w: "watch", "?": "keys" };
const FILM_KEYS = { " ": "pause", ",": "step -1", ".": "step 1", r: "replay", s: "speed", z: "enlarge", escape: "enlarge -1" };
const SCROLLING = { arrowdown: 48, arrowup: -48 }; // Beside videos, these keys answer.
const LOOK_MS = 500; // An answer that comes sooner than this was meant for the pair before.
const AWAY_MS = 10 * 60 * 1000; // After so long without a sign of life, the page's pairs are left to others.

const REPLY_MS = 8_000; // A run that takes longer than this does not respond.
const HICCUP_MS = 2_500; // A question stays on the screen for so long after the run's last reply.

let pairs = []; // The one on show, then the one loaded ahead.
let form, shown, status, last, looking, active = Date.now(), heard = Date.now();
let holder; // The author to whom the run has leased this page's pairs.
let pressedOn; // The pair that took answers when the pointer last went down.
let calls = 0, newestReplied = 0;
let turnedAway = false; // Whether the run had no pair for this page when it last asked.
let seen = []; // The checksums of the videos that were shown last.
let offline = null; // The error of the latest poll, if the run did not take it.
let busy = false, fetching = false, unplayable = 0;
const addressed = new Map(); // Where the clips of each query are, by its id.
const given = []; // The ids that this page has sent an answer for, so that an undo takes back what it seems to.

// Only a refusal by the run itself has a `status`. A proxy's error page is no JSON, and so counts as no reply.
async function request(address, options) {
  const response = await fetch(address, options);
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  return response;
}

async function api(route, options) {
  const headers = { authorization: `Bearer ${token}` };
  return (await request(`/api/${route}`, { ...options, headers, signal: AbortSignal.timeout(REPLY_MS) })).json();
}

async function call(route, fields) {
  const body = { author: person.author, ...fields }, sent = ++calls;
  const result = await api(route, { method: "POST", body: JSON.stringify(body) });
  heard = Date.now();
  if (sent < newestReplied) return result; // A later reply has overtaken this one.
  [status, newestReplied] = [result.status, sent];
  if (body.author === person.author) last = result.last;
  form ??= formOf(status.feedback);
  return result;
}

const done = () => status && status.labels >= status.budget;
const isReady = () => $("pair").dataset.ready === "true";
const isLeaving = () => status.closing || status.ended;
const draftOf = (id) => `${token} ${person.author} ${id}`;
const present = () => !document.hidden && Date.now() - active < AWAY_MS;

function allowAnswers(allowed) {
  for (const button of document.querySelectorAll(".answer")) button.setAttribute("aria-disabled", !allowed);
  $("pair").dataset.ready = allowed;
}

// Answers are taken once all clips have had a picture on the screen for a moment.
function awaitLook() {
  clearTimeout(looking);
  allowAnswers(false);
  const visible = !document.hidden && videos().every((video) => video.readyState >= video.HAVE_CURRENT_DATA);
  if (!$("pair").hidden) looking = visible ? setTimeout(allowAnswers, LOOK_MS, true) : setTimeout(awaitLook, 30);
}

function layOut(pair) {
  if (shown) seen = videos().map(({ checksum }) => checksum);
  shown = pair;
  form.show(shown?.clips ?? [], draftOf(shown?.id));
  for (const video of videos()) video.classList.toggle("seen", status.feedback.keep && seen.includes(video.checksum));
  fitPlayer();
  $("prompt").replaceChildren(shown?.prompt ?? "");
  $("pair").dataset.id = shown?.id ?? "";
}

function render() {
  // Without the run no answer could be saved, so the question is put away as it stands.
  const isNew = shown !== pairs[0], hidden = !pairs[0] || (!!offline && Date.now() - heard > HICCUP_MS);
  if (isNew) layOut(pairs[0]);
  if (isNew || hidden !== $("pair").hidden) {
    $("pair").hidden = $("neither").hidden = hidden;
    $("player").hidden = hidden || !videos().length;
    $("prompt").hidden = hidden || !shown.prompt;
    $("choices").hidden = hidden || !$("choices").children.length;
    if (isNew && shown?.prompt) shown.prompt.scrollTop = shown.prompt.scrollHeight; // The replies answer its end.
    if (isNew) for (const box of [window, document.querySelector("main")]) box.scrollTo(0, 0);
    replay();
    awaitLook();
  }
  $("speed").textContent = `${SPEEDS[speed]}×`;
  $("notice").hidden = !hidden;
  tell();
}

// Renews this page's leases, and takes a pair if it has room for one. Returns whether it did.
async function poll() {
  followPerson();
  const { author } = person;
  if (holder && holder !== author) await call("leave", { author: holder });
  holder = author;
  await introduce();
  const here = present(), sent = here ? [...pairs] : [], answers = given.length;
  const holding = sent.map(({ id }) => id);
  const { pair, held } = await call(here && pairs.length < 2 ? "next" : "hold", { author, holding, showing: holding.slice(0, 1) });
  [offline, turnedAway] = [null, !pair && !holding.length];
  // A pair that nobody has seen here may have gone to a person who had none, or have been answered in another tab.
  const lost = sent.filter((other) => (other !== pairs[0] || !status.asking) && !held.includes(other.id));
  (isLeaving() ? pairs : lost).forEach(drop);
  if (!pair || isLeaving()) return false;
  addressed.set(pair.id, pair);
  const loaded = await load(pair);
  unplayable = 0;
  const isStale = author !== person.author || given.slice(answers).includes(pair.id);
  if (!isStale && !pairs.some(({ id }) => id === pair.id)) pairs.push(loaded);
  return true;
}

async function fill() {
  if (fetching) return;
  fetching = true;
  try {
    while ((await poll()) && pairs.length < 2) render();
  } catch (error) {
    // The run hands out only whole clips. One that was damaged since is passed over at the next poll.
    if (error.status === 415) unplayable++;
    else if (error.status !== 404) [offline, introduced] = [error, null];
  }
  fetching = false;
  render();
}

function drop(pair) {
  pairs = pairs.filter((other) => other !== pair);
  release(pair.clips);
}

// Forgets what belonged to the person before.
function startAfresh() {
  pairs.forEach(drop);
  [given.length, last] = [0, null];
  render();
}

async function answer(choice) {
  const pair = shown, draft = draftOf(pair.id);
  storePerson({ ...person, answeredAs: person.name });
  if (given.at(-1) !== pair.id) given.push(pair.id); // The run may store it even if its reply is lost.
  try {
    await call("answer", { id: pair.id, choice });
    say(`Saved: ${wording(choice)}.`);
  } catch (error) {
    if (error.status === 404 || error.status === 410) given.pop();
    if (error.status !== 404 && error.status !== 409) throw error;
    say(worded(error.status === 404 ? "Not saved: that pair was withdrawn." : "You had answered that pair otherwise. Undo brings it back."));
  }
  sessionStorage.removeItem(draft);
  drop(pair);
}

async function putOff() {
  const pair = shown;
  await call("later", { id: pair.id }).catch((error) => {
    if (error.status !== 404) throw error;
  });
  drop(pair);
  say(worded("Put off. That pair comes back when no other is waiting."));
}

// Takes back the answer with this id, by default the last, and shows its question again.
async function undo(id = given.at(-1) ?? last) {
  if (!id) return say("There is no answer of yours to undo.");
  const { choice, pair: reopened } = await call("undo", { id }).catch((error) => {
    if (error.status !== 404 && error.status !== 409) throw error;
    return {};
  });
  if (given.includes(id)) given.splice(given.lastIndexOf(id), 1);
  sessionStorage.removeItem(draftOf(id));
  if (reopened) addressed.set(id, reopened);
  const pair = await load(addressed.get(id) ?? { id }).catch(() => null);
  if (pair) pairs = [pair, ...pairs.filter((other) => other.id !== id)];
  render();
  const outcome = choice ? `Took back “${wording(choice)}”.` : "The run holds no answer of yours to it.";
  say(pair ? `${outcome} ${worded("Here is that pair again.")}` : outcome);
  await new Promise((resolve) => setTimeout(resolve, LOOK_MS)); // A double tap takes back one answer.
}

// An action is a verb, and perhaps one more word that says what it is about.
async function act(action) {
  const [verb, about] = action.split(" ");
  if (verb in PLAYER_ACTIONS) return PLAYER_ACTIONS[verb](about);
  if (busy || isAside() || followPerson()) return;
  if (verb in DIALOGS) return DIALOGS[verb]();
  // The look begins again, so that no key of a burst that was meant for the question before answers this one.
  if (verb !== "undo" && !isReady()) return awaitLook();
  if (action === "undo" && form?.back?.()) return;
  const choice = ["undo", "later", "skip"].includes(verb) ? verb : form.choose(action);
  if (!choice) return;
  busy = true;
  try {
    await (verb === "undo" ? undo(about) : verb === "later" ? putOff() : answer(choice));
  } catch (error) {
    const unheard = status?.closing ? "The run has closed, so nothing was changed." : "The run did not confirm that. Try again in a moment.";
    say(error.status ? error.message : unheard);
  }
  busy = false;
  render();
  fill();
}

document.onclick = ({ target, detail }) => {
  // A click on a video picks it in a ranking, and otherwise enlarges or shrinks it.
  const pick = !target.closest(".large") && target.closest(".many section:has(video)")?.querySelector(".choose");
  const button = target.closest("button") || pick || target.closest(".clip")?.querySelector(".enlarge");
  if (!button?.dataset.action) return;
  // Only the first click of several counts, since another button may have moved under the pointer.
  if (detail > 1 && !button.classList.contains("film")) return;
  // An answer must also have begun on the question that it ends on.
  if (detail && button.classList.contains("answer") && pressedOn !== shown) return awaitLook();
  act(button.dataset.action);
};
document.onpointerdown = () => (pressedOn = isReady() && !busy ? shown : null);
// A pointer leaves no button in focus, where Space or Enter would press it again.
document.onmousedown = (event) => {
  if (!event.target.closest("button")) return;
  event.preventDefault();
  document.activeElement.blur();
};
onresize = () => $("pair").classList.contains("many") && arrange();
document.onkeydown = (event) => {
  if (event.target === $("author")) return void (event.key === "Enter" && !event.isComposing && event.target.blur());
  const key = event.key.toLowerCase();
  if (event.repeat && (key === "enter" || key === " ")) event.preventDefault(); // It would press a button again.
  if (isAside() || ((key === "enter" || key === " ") && event.target.closest("button"))) return;
  const scrolls = !videos().length || event.target === $("instructions");
  if (scrolls && key in SCROLLING && !event.target.closest(".conversation, h1")) {
    for (const clip of shown?.clips ?? []) clip.scrollBy(0, SCROLLING[key]);
  }
  const digit = event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1]; // It is meant even without Shift or Num Lock.
  const actions = { ...KEYS, ...(!$("player").hidden && FILM_KEYS), ...form?.keys, ...(!scrolls && { arrowup: "skip", ...form?.filmKeys }) };
  const action = actions[digit] ?? actions[key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat || action.startsWith("step")) act(action);
};
for (const type of ["keydown", "pointerdown", "pointermove", "focus"]) addEventListener(type, () => (active = Date.now()));
storePerson(storedPerson() ?? newPerson());
fill();
setInterval(fill, 1000);
