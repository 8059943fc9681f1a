// Fetches queries, shows them in the form of answering.js, and sends the answers.
const token = new URLSearchParams(location.search).get("token");
const KEYS = { c: "skip", u: "undo", r: "replay", s: "speed" };
const SCROLLING = { arrowdown: 48, arrowup: -48 }; // Beside videos, these keys answer.
const SPEEDS = [1, 2, 0.25, 0.5];
const LOOK_MS = 500; // An answer that comes sooner than this was meant for the pair before.
const AWAY_MS = 10 * 60 * 1000; // After so long without a sign of life, the page's pairs are left to others.

const REPLY_MS = 8_000; // A run that takes longer than this does not respond.
const CLIP_MS = 30_000;
const HICCUP_MS = 2_500; // A question stays on the screen for so long after the run's last reply.

let pairs = []; // The one on show, then the one loaded ahead.
let form, shown, status, last, restart, looking, active = Date.now(), heard = Date.now();
let speed = Number(sessionStorage.getItem("speed"));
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

async function loadClip(address) {
  const response = await request(address, { signal: AbortSignal.timeout(CLIP_MS) });
  if (response.headers.get("content-type").includes("json")) return (await response.json()).messages;
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto" });
  const blob = await response.blob();
  video.src = URL.createObjectURL(blob);
  if (status.feedback.keep) video.checksum = new Uint8Array(await blob.arrayBuffer()).reduce((sum, x) => (31 * sum + x) | 0, 0);
  video.onended = loop;
  await new Promise((resolve, reject) => {
    video.onloadedmetadata = resolve;
    video.onerror = () => reject(Object.assign(new Error("The clip cannot be played."), { status: 415 }));
  });
  video.classList.toggle("small", video.videoWidth < 200);
  return video;
}

function conversation(messages) {
  const box = Object.assign(document.createElement("div"), { className: "conversation", tabIndex: 0 });
  for (const { role, content } of messages) {
    const line = Object.assign(document.createElement("p"), { textContent: content.trim() && content });
    line.dataset.role = role;
    line.classList.toggle("judged", role === "assistant" || role === "completion");
    box.append(line);
  }
  return box;
}

// The messages that all conversations begin with are shown once, above them.
async function load({ id, clips: addresses }) {
  addressed.set(id, { id, clips: addresses });
  const clips = await Promise.all(addresses.map(loadClip));
  if (!Array.isArray(clips[0])) return { id, clips };
  let shared = 0;
  const same = (index) => new Set(clips.map((messages) => JSON.stringify(messages[index]))).size === 1;
  const judged = (index) => clips.length === 1 && clips[0][index].role === "assistant";
  while (clips.every((messages) => shared < messages.length - 1) && same(shared) && !judged(shared)) shared++;
  const prompt = shared ? conversation(clips[0].slice(0, shared)) : null;
  return { id, prompt, clips: clips.map((messages) => conversation(messages.slice(shared))) };
}

const videos = () => (shown?.clips ?? []).filter((clip) => clip instanceof HTMLVideoElement);
const done = () => status && status.labels >= status.budget;
const isReady = () => $("pair").dataset.ready === "true";
const isLeaving = () => status.closing || status.ended;
const draftOf = (id) => `${token} ${person.author} ${id}`;
const present = () => !document.hidden && Date.now() - active < AWAY_MS;
const worded = (text) => text.replaceAll("pair", form?.noun ?? "pair");
const wording = (choice) => (choice === "skip" ? "can’t tell" : form.wording(choice));
const say = (text) => ($("message").textContent = text);

function replay() {
  clearTimeout(restart);
  for (const video of videos()) {
    video.currentTime = 0;
    video.playbackRate = SPEEDS[speed];
    video.play().catch(() => {}); // A new pair may interrupt it.
  }
}

// Looping videos would drift apart, so they start again together, after a breath.
function loop() {
  clearTimeout(restart);
  if (videos().every((video) => video.ended)) restart = setTimeout(replay, 350);
}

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
  $("prompt").replaceChildren(shown?.prompt ?? "");
  $("pair").dataset.id = shown?.id ?? "";
}

function render() {
  // Without the run no answer could be saved, so the question is put away as it stands.
  const isNew = shown !== pairs[0], hidden = !pairs[0] || (!!offline && Date.now() - heard > HICCUP_MS);
  if (isNew) layOut(pairs[0]);
  if (isNew || hidden !== $("pair").hidden) {
    $("pair").hidden = $("neither").hidden = hidden;
    $("prompt").hidden = hidden || !shown.prompt;
    $("choices").hidden = hidden || !$("choices").children.length;
    if (isNew && shown?.prompt) shown.prompt.scrollTop = shown.prompt.scrollHeight; // The replies answer its end.
    if (isNew) for (const box of [window, document.querySelector("main")]) box.scrollTo(0, 0);
    replay();
    awaitLook();
  }
  $("speed").textContent = `Speed ${SPEEDS[speed]}×`;
  $("notice").hidden = !hidden;
  $("notice").textContent = worded(notice());
  if (!status) return;
  $("instructions").textContent = status.instructions;
  $("count").textContent = `${status.labels} of ${status.budget} labels`;
  $("state").textContent = runState();
  $("progress").value = status.labels / (status.budget || 1);
  const people = Object.entries(status.authors).map(([name, count]) => `${name} ${count}`);
  const share = (value, count) => worded(`${Math.round(100 * value)}% of ${count} pairs`);
  if (status.answered_twice) people.push(`agreement with others on ${share(status.agreement, status.answered_twice)}`);
  if (status.repeated) people.push(`with oneself on ${share(status.self_agreement, status.repeated)}`);
  $("people").textContent = people.length > 1 ? people.join(" · ") : "";
}

// The line at the top, which says what the run is doing.
function runState() {
  if (offline && (offline.status || !status.closing)) return "Not connected.";
  if (status.state === "finished") return `The run has finished${status.closing ? "." : ", and learns nothing from answers given now."}`;
  if (status.state === "stopped") return "The run is stopped. Answers are kept for when it resumes.";
  if (status.trained) {
    const waits = !status.ended && (status.open || status.drawing || shown);
    return `Training is over. The run ${waits ? "waits for the last answers" : "is finishing"}.`;
  }
  if (status.state === "paused") return "Training waits for answers.";
  return status.labels ? "The agent is training." : "The run is gathering play to ask about.";
}

// What stands in place of a question.
function notice() {
  const report = "“prefrl report” shows what was learned.";
  if (offline?.status) return `The run at this address refuses this page. ${offline.message}`;
  if (status?.state === "finished" && (status.closing || offline)) return `The run has finished. Thank you. ${report}`;
  if (status?.closing) return "The run was stopped. This page reconnects when it resumes.";
  if (offline?.name === "TimeoutError" || offline?.name === "AbortError") {
    return "The run does not respond. It may hang or be suspended, or the network may be down. This page keeps trying.";
  }
  if (offline && status?.state === "stopped") return "“prefrl label” cannot be reached. This page reconnects if it comes back, or the run resumes.";
  if (offline && status?.trained && !status.open) return `Training was over, and the run can no longer be reached, so it has probably finished. ${report}`;
  if (offline) return "The run cannot be reached. It may have finished or been stopped. This page reconnects if it comes back.";
  if (!status) return "Loading…";
  if (status.ended) return `The run takes no more answers. Thank you. In a moment, ${report}`;
  if (unplayable > 1) return "This browser cannot play the clips, which are H.264 video. Try another browser.";
  if (!present() && (status.open || !done())) return "This page has been idle, so its pairs are left to others. Press a key to go on.";
  if (status.on_screens && turnedAway) {
    const which = status.on_screens > 1 ? `The ${status.on_screens} open pairs are on other screens` : "The open pair is on another screen";
    return `${which}. A pair comes here if its page is closed, hidden, or idle for ten minutes.`;
  }
  if (status.open) return "Loading the next pair…";
  if (status.state === "finished") return `The run has finished, and no pair is open. ${report}`;
  if (status.state === "stopped") return `${done() ? "That was the last pair. Thank you." : "No pair is left."} The run is stopped, and “prefrl resume” goes on with it.`;
  if (done()) return `That was the last pair. Thank you. Once ${status.trained ? "the run has finished" : "training ends"}, ${report}`;
  if (status.drawing || (status.state === "paused" && !status.trained)) return "The next pair is being drawn, and will appear here.";
  if (status.trained) return `No pair is waiting. Thank you. Once the run has finished, ${report}`;
  return "No pair is waiting, since the agent must play on first. The next one will appear here.";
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
  (isLeaving() ? pairs : sent.filter((ahead) => ahead !== pairs[0] && !held.includes(ahead.id))).forEach(drop);
  if (!pair || isLeaving()) return false;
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
  for (const clip of pair.clips) if (clip.src) URL.revokeObjectURL(clip.src);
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

async function undo() {
  if (!given.length && last) given.push(last);
  const id = given.at(-1);
  if (!id) return say("There is no answer of yours to undo.");
  const { choice, pair: reopened } = await call("undo", { id }).catch((error) => {
    if (error.status !== 404 && error.status !== 409) throw error;
    return {};
  });
  given.pop();
  sessionStorage.removeItem(draftOf(id));
  const pair = await load(reopened ?? addressed.get(id) ?? { id }).catch(() => null);
  if (pair) pairs = [pair, ...pairs.filter((other) => other.id !== id)];
  render();
  const outcome = choice ? `Took back “${wording(choice)}”.` : "The run holds no answer of yours to it.";
  say(pair ? `${outcome} ${worded("Here is that pair again.")}` : outcome);
  await new Promise((resolve) => setTimeout(resolve, LOOK_MS)); // A double tap takes back one answer.
}

async function act(action) {
  if (action === "replay") return replay();
  if (action === "speed") {
    speed = (speed + 1) % SPEEDS.length;
    sessionStorage.setItem("speed", speed);
    render();
    return replay();
  }
  if (busy || isUnsureWho() || followPerson()) return;
  // The look begins again, so that no key of a burst that was meant for the question before answers this one.
  if (action !== "undo" && !isReady()) return awaitLook();
  if (action === "undo" && form?.back?.()) return;
  const choice = action === "undo" || action === "skip" ? action : form.choose(action);
  if (!choice) return;
  busy = true;
  try {
    await (action === "undo" ? undo() : answer(choice));
  } catch (error) {
    const unheard = status?.closing ? "The run has closed, so nothing was changed." : "The run did not confirm that. Try again in a moment.";
    say(error.status ? error.message : unheard);
  }
  busy = false;
  render();
  fill();
}

document.onclick = ({ target, detail }) => {
  const button = target.closest("button") ?? target.closest(".many section:has(video)")?.querySelector("button");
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
  if (event.target.closest("dialog") || (key === "enter" && event.target.closest("button"))) return;
  const scrolls = !videos().length || event.target === $("instructions");
  if (scrolls && key in SCROLLING && !event.target.closest(".conversation, h1")) {
    for (const clip of shown?.clips ?? []) clip.scrollBy(0, SCROLLING[key]);
  }
  const digit = event.code.match(/^(?:Digit|Numpad)(\d)$/)?.[1]; // It is meant even without Shift or Num Lock.
  const actions = { ...KEYS, ...form?.keys, ...(!scrolls && { arrowup: "skip", ...form?.filmKeys }) };
  const action = actions[digit] ?? actions[key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat) act(action);
};
for (const type of ["keydown", "pointerdown", "pointermove", "focus"]) addEventListener(type, () => (active = Date.now()));
storePerson(storedPerson() ?? newPerson());
fill();
setInterval(fill, 1000);
