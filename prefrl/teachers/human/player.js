// Loads clips, and plays those of a question together: on one timeline, paused, a frame at a time, or enlarged.
const SPEEDS = [1, 2, 0.25, 0.5];
const CLIP_MS = 30_000;
const BREATH_MS = 350; // Between the end of the clips and their next start.

let speed = Number(sessionStorage.getItem("speed"));
let paused = false, restart;

const videos = () => (shown?.clips ?? []).filter((clip) => clip instanceof HTMLVideoElement);
const frameOf = (video) => Math.min(Math.floor((video.currentTime / video.duration) * video.frames), video.frames - 1);
const enlarged = () => videos().findIndex((video) => video.parentElement.classList.contains("large"));

// Browsers do not tell how many frames a video has. An MP4 counts them in its table of sample sizes, `stsz`.
function countFrames(bytes) {
  const table = new TextDecoder("latin1").decode(bytes).indexOf("stsz");
  return new DataView(bytes.buffer).getUint32(table + 12);
}

// Returns a video, or the messages of a conversation.
async function loadClip(address, patience = CLIP_MS) {
  const response = await request(address, { signal: AbortSignal.timeout(patience) });
  if (response.headers.get("content-type").includes("json")) return (await response.json()).messages;
  const video = element("video", { muted: true, playsInline: true, preload: "auto" });
  const blob = await response.blob(), bytes = new Uint8Array(await blob.arrayBuffer());
  video.src = URL.createObjectURL(blob);
  await new Promise((resolve, reject) => {
    video.onloadedmetadata = resolve;
    video.onerror = () => reject(Object.assign(new Error("The clip cannot be played."), { status: 415 }));
  });
  if (status.feedback.keep) video.checksum = bytes.reduce((sum, x) => (31 * sum + x) | 0, 0);
  video.classList.toggle("small", video.videoWidth < 200);
  return Object.assign(video, { frames: countFrames(bytes), onended: loop });
}

function release(clips) {
  for (const clip of clips) if (clip.src) URL.revokeObjectURL(clip.src);
}

function conversation(messages) {
  const box = element("div", { className: "conversation", tabIndex: 0 });
  for (const { role, content } of messages) {
    const line = element("p", { textContent: content.trim() && content });
    line.dataset.role = role;
    line.classList.toggle("judged", role === "assistant" || role === "completion");
    box.append(line);
  }
  return box;
}

// The messages that all conversations begin with are shown once, above them.
async function load({ id, clips: addresses, endings }) {
  const clips = await Promise.all(addresses.map((address) => loadClip(address)));
  if (!Array.isArray(clips[0])) return { id, clips, endings };
  let shared = 0;
  const same = (index) => new Set(clips.map((messages) => JSON.stringify(messages[index]))).size === 1;
  const judged = (index) => clips.length === 1 && clips[0][index].role === "assistant";
  while (clips.every((messages) => shared < messages.length - 1) && same(shared) && !judged(shared)) shared++;
  const prompt = shared ? conversation(clips[0].slice(0, shared)) : null;
  return { id, prompt, clips: clips.map((messages) => conversation(messages.slice(shared))) };
}

// Gives each video of a new question its button to enlarge it, and marks its ending on the timeline.
function fitPlayer() {
  const marks = [];
  videos().forEach((video, place) => {
    const name = videos().length > 1 ? form.nameOf(place) : "Clip", ending = shown.endings[place];
    const button = element("button", { className: "enlarge film", ariaLabel: `${name}: enlarge or shrink` });
    Object.assign(button.dataset, { action: `enlarge ${place}`, name });
    video.after(button);
    if (ending === null) return;
    const words = videos().length > 2 ? name.at(-1) : `${name} ends`; // Many marks leave room only for a digit.
    marks.push(element("span", { className: marks.length % 2 ? "below" : "" }, words));
    marks.at(-1).style.setProperty("--at", ending);
  });
  $("endings").replaceChildren(...marks);
  $("scrub").max = (videos()[0]?.frames ?? 1) - 1;
  enlarge(-1);
}

function setPaused(pausing) {
  clearTimeout(restart);
  paused = pausing;
  $("pause").setAttribute("aria-pressed", paused);
  for (const video of videos()) {
    video.playbackRate = SPEEDS[speed];
    if (paused) video.pause();
    else video.play().catch(() => {}); // A new pair may interrupt it.
  }
}

function replay() {
  for (const video of videos()) video.currentTime = 0;
  setPaused(false);
}

// Looping videos would drift apart, so they start again together.
function loop() {
  clearTimeout(restart);
  if (!paused && videos().every((video) => video.ended)) restart = setTimeout(replay, BREATH_MS);
}

// Stops all clips at one frame.
function seek(frame) {
  const [{ frames }] = videos(), share = (Math.max(0, Math.min(frame, frames - 1)) + 0.5) / frames;
  setPaused(true);
  for (const video of videos()) video.currentTime = share * video.duration;
  showPosition();
}

function showPosition() {
  const [video] = videos();
  if (!video || document.hidden) return;
  $("scrub").value = frameOf(video);
  $("clock").textContent = `${(((frameOf(video) + 1) / video.frames) * video.duration).toFixed(2)} s`;
}

// Lets one clip fill the window. A place that has no clip shrinks them all.
function enlarge(place) {
  [...$("pair").querySelectorAll(".clip")].forEach((box, index) => box.classList.toggle("large", index === place));
}

const PLAYER_ACTIONS = {
  replay,
  pause: () => (paused ? setPaused(false) : seek(frameOf(videos()[0]))),
  step: (frames) => seek(frameOf(videos()[0]) + Number(frames)),
  enlarge: (place = enlarged() + 1) => enlarge(Number(place) === enlarged() ? -1 : Number(place)),
  speed() {
    speed = (speed + 1) % SPEEDS.length;
    sessionStorage.setItem("speed", speed);
    render();
    replay();
  },
};

$("scrub").oninput = () => seek(Number($("scrub").value));
$("scrub").onpointerdown = () => setPaused(true);
setInterval(() => paused || showPosition(), 50);
