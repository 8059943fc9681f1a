// What the page says of the run: its state, the pace, the next sitting, and the sign in the tab.
const LEAVING_SECONDS = 60; // A shorter break is not worth leaving for.
const DOT = `data:image/svg+xml,${encodeURIComponent('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 2"><circle cx="1" cy="1" r="1" fill="#e5484d"/></svg>')}`;

const worded = (text) => text.replaceAll("pair", form?.noun ?? "pair");
const wording = (choice) => (choice === "skip" ? "can’t tell" : form.wording(choice));
const say = (text) => ($("message").textContent = text);
const isBreak = () => !!status?.next_sitting && status.labels >= status.due && !status.open;
const trainingLeft = () => (status.seconds_left ? `, in about ${duration(status.seconds_left)}` : "");

function duration(seconds) {
  if (seconds < 55) return `${Math.max(1, Math.round(seconds / 5)) * 5} s`;
  return seconds < 5_400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3_600).toFixed(1)} h`;
}

function tell() {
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
  $("pace").textContent = pace();
  $("watch").hidden = status.due === null || isLeaving();
  $("watch").lastChild.textContent = status.watchable ? "Watch the agent" : status.asking ? "That is it…" : "Ask again…";
  const waiting = !offline && !isLeaving() && (shown || status.open > status.on_screens);
  const soon = !offline && isBreak() && status.next_sitting.seconds;
  document.title = waiting ? "● Your turn · prefrl" : soon ? `Next in ${duration(soon)} · prefrl` : "prefrl";
  if ($("icon").href !== (waiting ? DOT : "data:,")) $("icon").href = waiting ? DOT : "data:,";
}

// How long the answers take, and so the rest of the sitting and of the budget.
function pace() {
  const left = status.budget - status.labels, now = (status.due ?? 0) - status.labels;
  if (!status.pace || !status.asking || left <= 0) return "";
  const sitting = status.next_sitting && now > 0 ? `${duration(now * status.pace)} this sitting, ` : "";
  return `${status.pace.toFixed(1)} s each · left: ${sitting}${duration(left * status.pace)} in all`;
}

function nextSitting() {
  const { labels, seconds } = status.next_sitting;
  if (seconds !== null && seconds < LEAVING_SECONDS) return `The agent trains for a moment. The next pair comes in about ${duration(seconds)}.`;
  const clock = new Date(Date.now() + 1000 * seconds).toLocaleTimeString([], { hour: "numeric", minute: "2-digit" });
  const when = seconds === null ? "once the agent has trained for a while" : `in about ${duration(seconds)}, at ${clock}`;
  return `That was this sitting. The next has ${labels} ${labels > 1 ? "pairs" : "pair"}, and begins ${when}. You can leave: the agent trains by itself, and this tab shows a dot when it is your turn.`;
}

// The line at the top, which says what the run is doing.
function runState() {
  if (offline && (offline.status || !status.closing)) return "Not connected.";
  if (status.judging) return status.closing || status.ended ? "The judging is over." : "Judging. Nothing trains meanwhile.";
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
  if (status?.judging && (isLeaving() || done())) return "The judging takes no more answers. Thank you. Its result is in the terminal.";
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
  if (!present() && status.open) return "This page has been idle, so its pairs are left to others. Press a key to go on.";
  if (status.on_screens && turnedAway) {
    const which = status.on_screens > 1 ? `The ${status.on_screens} open pairs are on other screens` : "The open pair is on another screen";
    return `${which}. A pair comes here if its page is closed, hidden, or idle for ten minutes.`;
  }
  if (status.open) return "Loading the next pair…";
  if (status.state === "finished") return `The run has finished, and no pair is open. ${report}`;
  if (status.state === "stopped") return `${done() ? "That was the last pair. Thank you." : "No pair is left."} The run is stopped, and “prefrl resume” goes on with it.`;
  const end = status.trained ? "the run has finished" : `training ends${trainingLeft()}`;
  if (done()) return `That was the last pair. Thank you. Once ${end}, ${report}`;
  if (!status.asking) return `The asking has ended, and the run goes on by itself. Once ${end}, ${report}`;
  if (isBreak()) return nextSitting();
  if (status.drawing || status.judging || (status.state === "paused" && !status.trained)) return "The next pair is being drawn, and will appear here.";
  if (status.trained) return `No pair is waiting. Thank you. Once the run has finished, ${report}`;
  return "No pair is waiting, since the agent must play on first. The next one will appear here.";
}
