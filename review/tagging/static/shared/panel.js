// The panel above every page: the answers so far, the accuracy, the next step, and the run.

import { getJson, postJson } from "./api.js";
import { createElement, findElement, sleep } from "./dom.js";
import { showMessage } from "./messages.js";

const POLL_INTERVAL = 1000; // milliseconds
const MEASURES = { f1: "F1", precision: "Precision", recall: "Recall", cloud_cover: "Cloud cover" };
const COLUMNS = { start: "Starting model", run: "Last run", difference: "Difference" };

const listeners = [];
let requestCount = 0;
let drawnRequest = 0;
let status = null;
let measuredVersion;

/** Calls `listener` with each status that the server reports. */
export const onStatus = (listener) => listeners.push(listener);

/** Loads and draws the status, and returns it. After an error, which it shows, that is the previous one. */
export async function refreshStatus() {
  const request = (requestCount += 1);
  const result = await getJson("/status").catch((error) => ({ error }));
  if (request < drawnRequest) return status;
  drawnRequest = request;
  if (result.error) {
    drawProblem(result.error.message);
    return status;
  }
  status = result;
  drawRun(status);
  if (status.nextStep) drawAnswers(status);
  listeners.forEach((listener) => listener(status));
  return status;
}

/** Unchanged text is left alone, so that it stays selected. */
function setText(selector, text) {
  const element = findElement(selector);
  if (element.textContent !== text) element.textContent = text;
}

function drawProblem(text) {
  setText("#run-problem", text);
  findElement("#run-problem").hidden = !text;
}

function drawRun({ activity, commands, changes, keptStart }) {
  const isRunning = activity.state === "running";
  Object.assign(findElement("#run"), { hidden: isRunning, disabled: false });
  Object.assign(findElement("#cancel-run"), { hidden: !isRunning, disabled: !activity.can_cancel });
  Object.assign(findElement("#run-progress"), { hidden: !isRunning, value: activity.fraction });
  const idleText = commands.is_up_to_date ? "The masks are up to date." : "";
  setText("#run-message", isRunning ? activity.message : idleText || (activity.state === "stopped" ? activity.message : ""));
  if (activity.state === "failed") drawProblem(`The run failed. ${activity.message}`);
  else drawProblem(keptStart && `The last run kept the starting model's masks. ${keptStart}`);
  setText("#changes", changes ? `The last run changed ${changes.pixelCount.toLocaleString("en")} pixels, in ${changes.sceneCount} ${changes.sceneCount === 1 ? "scene" : "scenes"}.` : "");
  setText("#label-command", commands.label);
  setText("#export-command", commands.export);
}

function drawAnswers({ tags, points, nextStep, accuracy, isAccuracyPending, runVersion }) {
  const tagCounts = ["clear", "cloudy", "overcast"].map((tag) => `${tags[tag].count} ${tag}`);
  setText("#counts", `Tags: ${tagCounts.join(", ")}. Points: ${points.train.count} training, ${points.test.count} test.`);
  const link = findElement("#next-step");
  setText("#next-step", nextStep.text);
  link.dataset.step = nextStep.name;
  if (nextStep.name === "export") link.href = "#details";
  else if (nextStep.link) link.href = nextStep.link;
  else link.removeAttribute("href");
  findElement("#accuracy").ariaBusy = isAccuracyPending;
  // An estimate that only lacks the latest points stays until the new one is ready.
  if (isAccuracyPending && measuredVersion === runVersion) return;
  measuredVersion = runVersion;
  drawAccuracy(accuracy);
  if (isAccuracyPending) setText("#accuracy", "Accuracy: measuring…");
}

function formatInterval(interval, isSigned = false) {
  const options = { minimumFractionDigits: 3, maximumFractionDigits: 3, signDisplay: isSigned ? "exceptZero" : "auto" };
  const { format } = new Intl.NumberFormat("en", options);
  return interval ? `${format(interval.estimate)} (${format(interval.low)} to ${format(interval.high)})` : "undefined";
}

function drawAccuracy(accuracy) {
  const columns = Object.keys(COLUMNS).filter((name) => accuracy?.[name]);
  const scores = columns.filter((name) => name !== "difference").map((name) => `${COLUMNS[name].toLowerCase()} ${formatInterval(accuracy[name].f1)}`);
  setText("#accuracy", scores.length ? `F1: ${scores.join(", ")}.` : "Accuracy: unknown without test points.");
  const createRow = (title, cells, cellName = "td") => createElement("tr", {}, createElement("th", {}, title), ...cells.map((text) => createElement(cellName, {}, text)));
  const rows = columns.length ? [
    createRow("95 % intervals", columns.map((name) => COLUMNS[name]), "th"),
    ...Object.entries(MEASURES).map(([key, title]) => createRow(title, columns.map((name) => formatInterval(accuracy[name][key], name === "difference")))),
  ] : [];
  const table = findElement("#accuracy-table");
  if (table.textContent !== rows.map((row) => row.textContent).join("")) table.replaceChildren(...rows);
}

function showDetails(isShown) {
  findElement("#details").hidden = !isShown;
  findElement("#toggle-details").ariaExpanded = isShown;
}

async function controlRun(action, button) {
  button.disabled = true;
  await postJson("/run", { action }).catch((error) => showMessage(error.message));
  await refreshStatus();
}

async function pollStatus() {
  for (;;) {
    await sleep(POLL_INTERVAL);
    if (!document.hidden) await refreshStatus().catch(reportError);
  }
}

findElement("#run").onclick = ({ target }) => controlRun("start", target);
findElement("#cancel-run").onclick = ({ target }) => controlRun("cancel", target);
findElement("#toggle-details").onclick = () => showDetails(findElement("#details").hidden);
findElement("#panel").onclick = (event) => {
  if (event.detail) event.target.closest("button, a")?.blur(); // or the next Enter would press it again
  if (!event.target.matches("[href='#details']")) return;
  event.preventDefault();
  showDetails(true);
};
pollStatus();
