// Refreshes the page and handles its buttons. Without this script, the pages are static and read-only.
import { getAccount, callAPI, signInHint, sendRequest, signIn, signOut } from "./api.js";
import { patchNode, setFormattedText } from "./dom.js";
import { startLogs } from "./logs.js";

const main = document.querySelector("main");
const liveButton = document.getElementById("live");
const accountButton = document.getElementById("account");
const notice = document.getElementById("notice");

let noticeTimer;
function showNotice(text) {
  setFormattedText(notice, text);
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), 10_000);
}
notice.onclick = () => (notice.hidden = true);

let isPaused = false;
let refreshTimer;
let latestRefreshID = 0;

function showRefreshStatus(text, stateClass) {
  Object.assign(liveButton, { textContent: text, className: `plain ${stateClass}`, hidden: false });
}

function scheduleRefresh(ms) {
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(() => {
    const selection = getSelection();
    const hasSelection = !selection.isCollapsed && main.contains(selection.anchorNode);
    if (isPaused || document.hidden || hasSelection) scheduleRefresh(500);
    else refreshPage();
  }, ms);
}

async function refreshPage() {
  const refreshID = ++latestRefreshID;
  let delayMs = 2000;
  clearTimeout(refreshTimer);
  try {
    const response = await sendRequest(location.href, { signal: AbortSignal.timeout(15_000) });
    const text = await response.text();
    if (refreshID !== latestRefreshID) return;
    // Keep the last content during a leader election, instead of showing an error page.
    if (response.status >= 500) throw new Error(text);
    const updatedDocument = new DOMParser().parseFromString(text, "text/html");
    patchNode(main, updatedDocument.querySelector("main"));
    document.title = updatedDocument.title;
    startLogs();
    delayMs = Number(response.headers.get("Corona-Refresh-Ms"));
    if (!isPaused) showRefreshStatus("Live", "success");
  } catch {
    showRefreshStatus("No answer; retrying", "error");
  }
  scheduleRefresh(delayMs);
}

liveButton.onclick = () => {
  isPaused = !isPaused;
  if (isPaused) showRefreshStatus("Paused", "neutral");
  else refreshPage();
};

function showAccount() {
  const user = getAccount()?.user;
  Object.assign(accountButton, { textContent: user ? `Sign out ${user}` : "Sign in", hidden: false });
}
document.addEventListener("account", showAccount);
accountButton.onclick = () => (getAccount() ? signOut().catch((error) => showNotice(error.message)) : showNotice(signInHint));

main.addEventListener("click", async (event) => {
  const { post, confirm: question } = event.target.closest("[data-post]")?.dataset ?? {};
  if (!post) return;
  if (!getAccount()) return showNotice(signInHint);
  if (question && !confirm(question)) return;
  await callAPI(post, { method: "POST" }).then(refreshPage, (error) => showNotice(error.message));
});

async function consumeSignInLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("signin");
  if (!code) return;
  history.replaceState(null, "", location.pathname + location.search);
  await signIn(code).then(refreshPage, (error) => showNotice(error.message));
}
addEventListener("hashchange", consumeSignInLink);

showAccount();
showRefreshStatus("Live", "success");
// The initial request carries no browser key, so retry an error page immediately with the key.
scheduleRefresh(getAccount() && main.querySelector("#refusal") ? 0 : 2000);
consumeSignInLink();
startLogs();
