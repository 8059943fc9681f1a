"use strict";
const $ = (id) => document.getElementById(id);
const token = new URLSearchParams(location.search).get("token");
const PLACES = ["left", "right"];
const KEYS = { arrowleft: "left", arrowright: "right", e: "tie", c: "skip", u: "undo", r: "replay", s: "speed" };
const FILM_KEYS = { arrowdown: "tie", arrowup: "skip" }; // Beside text, these keys scroll.
const STATES = {
  training: "The agent is training.",
  paused: "Training waits for answers.",
  stopped: "The run is stopped. Answers are kept for when it resumes.",
  finished: "The run has finished.",
};
const SPEEDS = [1, 2, 0.25, 0.5];
const LOOK_MS = 500; // An answer that comes sooner than this was meant for the pair before.
const AWAY_MS = 10 * 60 * 1000; // After so long without a sign of life, the page's pairs are left to others.

let author = localStorage.getItem("prefrl-author") || `guest-${Math.random().toString(36).slice(2, 6)}`;
let pairs = []; // The one on show, then the one loaded ahead.
let shown, status, restart, looking, active = Date.now(), speed = 0;
let offline = false, busy = false, fetching = false, renaming = Promise.resolve();
const given = []; // The ids that this page has answered, so that an undo takes back what it seems to.

async function call(route, fields) {
  const options = { method: "POST", body: JSON.stringify({ author, ...fields }), headers: { authorization: `Bearer ${token}` } };
  const response = await fetch(`/api/${route}`, options);
  const result = await response.json();
  if (!response.ok) throw Object.assign(new Error(result.error), { status: response.status });
  status = result.status;
  return result;
}

async function loadClip(address) {
  const response = await fetch(address);
  if (!response.ok) throw Object.assign(new Error((await response.json()).error), { status: response.status });
  if (response.headers.get("content-type").includes("json")) return (await response.json()).messages;
  const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true, preload: "auto" });
  video.src = URL.createObjectURL(await response.blob());
  video.onended = loop;
  await new Promise((resolve, reject) => {
    video.onloadedmetadata = resolve;
    video.onerror = () => reject(Object.assign(new Error("This browser cannot play H.264 video."), { status: 415 }));
  });
  video.classList.toggle("small", video.videoWidth < 200);
  return video;
}

function conversation(messages) {
  const box = Object.assign(document.createElement("div"), { className: "conversation", tabIndex: 0 });
  for (const { role, content } of messages) {
    const line = Object.assign(document.createElement("p"), { textContent: content.trim() && content });
    line.dataset.role = role;
    line.classList.toggle("own", role === "assistant" || role === "completion");
    box.append(line);
  }
  return box;
}

// The messages that two conversations begin with are shown once, above them.
async function load({ id, ...addresses }) {
  const clips = await Promise.all(PLACES.map((place) => loadClip(addresses[place])));
  if (!Array.isArray(clips[0])) return { id, clips };
  let shared = 0;
  const same = (index) => JSON.stringify(clips[0][index]) === JSON.stringify(clips[1][index]);
  while (clips.every((messages) => shared < messages.length - 1) && same(shared)) shared++;
  const prompt = shared ? conversation(clips[0].slice(0, shared)) : null;
  return { id, prompt, clips: clips.map((messages) => conversation(messages.slice(shared))) };
}

const videos = () => (shown?.clips ?? []).filter((clip) => clip instanceof HTMLVideoElement);
const ended = () => status && (status.closing || status.state === "finished");
const done = () => status && status.labels >= status.budget;
const present = () => !document.hidden && Date.now() - active < AWAY_MS;
const say = (text) => ($("message").textContent = text);

function replay() {
  clearTimeout(restart);
  for (const video of videos()) {
    video.currentTime = 0;
    video.playbackRate = SPEEDS[speed];
    video.play().catch(() => {}); // A new pair may interrupt it.
  }
}

// Two looping videos would drift apart, so they start again together, after a breath.
function loop() {
  clearTimeout(restart);
  if (videos().every((video) => video.ended)) restart = setTimeout(replay, 350);
}

function wording(choice) {
  if (!PLACES.includes(choice)) return choice === "tie" ? "equally good" : "can’t tell";
  const stacked = getComputedStyle(document.querySelector(".stacked")).display !== "none";
  return `${stacked ? { left: "top", right: "bottom" }[choice] : choice} is better`;
}

function allowAnswers(allowed) {
  for (const button of document.querySelectorAll(".answer")) button.setAttribute("aria-disabled", !allowed);
  $("pair").dataset.ready = allowed;
}

// Answers are taken once both clips have had a picture on the screen for a moment.
function awaitLook() {
  clearTimeout(looking);
  allowAnswers(false);
  const visible = !document.hidden && videos().every((video) => video.readyState >= video.HAVE_CURRENT_DATA);
  if (shown) looking = visible ? setTimeout(allowAnswers, LOOK_MS, true) : setTimeout(awaitLook, 30);
}

function render() {
  if (shown !== pairs[0]) {
    shown = pairs[0];
    PLACES.forEach((place, index) => $(place).replaceChildren(shown?.clips[index] ?? ""));
    $("prompt").replaceChildren(shown?.prompt ?? "");
    $("prompt").hidden = !shown?.prompt;
    if (shown?.prompt) shown.prompt.scrollTop = shown.prompt.scrollHeight; // The replies answer its end.
    const [video] = videos();
    if (shown) $("pair").classList.toggle("wide", !video || video.videoWidth > 1.2 * video.videoHeight);
    $("pair").dataset.id = shown?.id ?? "";
    scrollTo(0, 0);
    replay();
    awaitLook();
  }
  $("pair").hidden = $("neither").hidden = !shown;
  $("notice").hidden = !!shown;
  $("notice").textContent = notice();
  if (!status) return;
  $("instructions").textContent = status.instructions;
  $("count").textContent = `${status.labels} of ${status.budget} labels`;
  $("state").textContent = offline && !ended() ? "Not connected." : STATES[status.state];
  $("progress").value = status.labels / (status.budget || 1);
  const people = Object.entries(status.authors).map(([name, count]) => `${name} ${count}`);
  const share = (value, count) => `${Math.round(100 * value)}% of ${count} pairs`;
  if (status.answered_twice) people.push(`agreement with others on ${share(status.agreement, status.answered_twice)}`);
  if (status.repeated) people.push(`with oneself on ${share(status.self_agreement, status.repeated)}`);
  $("people").textContent = people.length > 1 ? people.join(" · ") : "";
}

function notice() {
  if (status?.state === "finished") return "The run has finished. Thank you. “prefrl report” shows what was learned.";
  if (status?.closing) return "The run was stopped. This page reconnects when it resumes.";
  if (offline) return "The run cannot be reached. This page reconnects when it is back.";
  if (done()) return "That was the last pair. Thank you. Once training ends, “prefrl report” shows what was learned.";
  if (status?.state === "stopped" && !status.open) return "No pair is left. Resume the run for more.";
  return "No pair is waiting. The next one will appear here.";
}

async function fill() {
  if (fetching) return;
  fetching = true;
  try {
    do {
      await renaming;
      const holding = present() ? pairs.map(({ id }) => id) : [];
      const { pair } = await call(present() && pairs.length < 2 ? "next" : "hold", { holding });
      if (offline) say("");
      offline = false;
      if (status.closing) pairs.forEach(drop);
      if (!pair || status.closing) break;
      const loaded = await load(pair);
      if (!pairs.some(({ id }) => id === pair.id) && !given.includes(pair.id)) pairs.push(loaded);
      render();
    } while (pairs.length < 2);
  } catch (error) {
    offline = !error.status;
    if (error.status) say(error.message);
  }
  fetching = false;
  render();
}

function drop(pair) {
  pairs = pairs.filter((other) => other !== pair);
  for (const clip of pair.clips) if (clip.src) URL.revokeObjectURL(clip.src);
}

async function answer(choice) {
  const pair = shown;
  try {
    await call("answer", { id: pair.id, choice });
    given.push(pair.id);
    say(`Saved: ${wording(choice)}.`);
  } catch (error) {
    if (error.status !== 404 && error.status !== 409) throw error;
    say(error.message);
  }
  drop(pair);
}

async function undo() {
  const { pair: undone, choice } = await call("undo", { id: given.at(-1) }).catch((error) => {
    if (error.status) given.pop();
    throw error;
  });
  given.pop();
  const pair = await load(undone);
  pairs = [pair, ...pairs.filter(({ id }) => id !== pair.id)];
  render();
  say(`Took back “${wording(choice)}”. Here is that pair again.`);
  await new Promise((resolve) => setTimeout(resolve, LOOK_MS)); // A double tap takes back one answer.
}

async function act(action) {
  if (action === "replay") return replay();
  if (action === "speed") {
    speed = (speed + 1) % SPEEDS.length;
    $("speed").textContent = `Speed ${SPEEDS[speed]}×`;
    return replay();
  }
  if (busy || (action !== "undo" && $("pair").dataset.ready !== "true")) return;
  busy = true;
  try {
    await renaming;
    await (action === "undo" ? undo() : answer(action));
  } catch (error) {
    say(error.status ? error.message : "Not saved: the run cannot be reached. Try again in a moment.");
  }
  busy = false;
  render();
  fill();
}

async function rename(name) {
  try {
    if (name.trim()) {
      author = (await call("rename", { name })).name;
      if (status.authors[author]) say(`Your answers are now under the name ${author}.`);
    }
  } catch (error) {
    say(error.status ? error.message : "Not renamed: the run cannot be reached.");
  }
  showName();
  render();
}

function showName() {
  $("author").value = author;
  localStorage.setItem("prefrl-author", author);
}

// Only the first click of several counts, since another button may have moved under the pointer.
for (const button of document.querySelectorAll("button")) {
  button.onclick = ({ detail }) => (detail < 2 || button.classList.contains("film")) && act(button.dataset.action);
}
$("author").onblur = ({ target }) => target.value !== author && (renaming = rename(target.value));
document.onkeydown = (event) => {
  if (event.target === $("author")) return void (event.key === "Enter" && !event.isComposing && event.target.blur());
  const key = event.key.toLowerCase();
  if (event.repeat && (key === "enter" || key === " ")) event.preventDefault(); // It would press a button again.
  const scrolls = !videos().length || event.target === $("instructions");
  if (scrolls && key in FILM_KEYS && !event.target.closest(".conversation, h1")) {
    for (const clip of shown?.clips ?? []) clip.scrollBy(0, key === "arrowup" ? -48 : 48);
  }
  const action = KEYS[key] ?? (!scrolls && FILM_KEYS[key]);
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!event.repeat) act(action);
};
for (const type of ["keydown", "pointerdown", "pointermove", "focus"]) addEventListener(type, () => (active = Date.now()));
// The name is shared by this browser's tabs.
addEventListener("storage", ({ key, newValue }) => key === "prefrl-author" && newValue && ($("author").value = author = newValue));
showName();
fill();
setInterval(fill, 1000);
