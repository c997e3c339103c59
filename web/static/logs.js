// Streams a job's logs into the #log element.
import { getAccount, callAPI, signInHint } from "./api.js";
import { setFormattedText } from "./dom.js";

const maxLineCount = 5000;
const maxLineLength = 16_384;
const tailBytes = 64 << 10;
const ansiEscapePattern = /\x1b\[[0-9;]*[A-Za-z]/g;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const initializedLogs = new WeakSet();

export function startLogs() {
  const log = document.getElementById("log");
  if (log && !initializedLogs.has(log)) {
    initializedLogs.add(log);
    new LogViewer(log).pollLogs();
  }
}

class LogViewer {
  status = document.getElementById("log-status");
  button = document.getElementById("follow");
  streams = new Map(); // values hold a TextDecoder and the unterminated line's element
  nodesWithRemovedOutput = new Set();
  isFollowing = true;
  linesSincePause = 0;

  constructor(log) {
    const params = new URLSearchParams(location.search);
    const getNumberParam = (name) => (params.get(name) ? Number(params.get(name)) : undefined);
    this.log = log;
    this.isFromStart = params.get("from") === "head";
    this.query = {
      group: params.get("group") ?? undefined, index: getNumberParam("index"), attempt: getNumberParam("attempt"),
      stream: params.get("stream") ?? undefined, tail_bytes: this.isFromStart ? 0 : tailBytes,
    };
    this.button.onclick = () => this.setFollowing(!this.isFollowing, "Paused");
  }

  setFollowing(isFollowing, pausedMessage) {
    Object.assign(this, { isFollowing, linesSincePause: 0 });
    this.button.textContent = isFollowing ? "Pause" : "Follow";
    this.showStatus(isFollowing ? "Following" : pausedMessage);
  }

  showStatus(text) {
    setFormattedText(this.status, text);
  }

  async pollLogs() {
    for (let isDone = false; !isDone && this.log.isConnected; ) {
      this.button.hidden = !getAccount();
      if (!getAccount()) this.showStatus(`Logs are for a job's owner and for admins. ${signInHint}`);
      if (!getAccount() || !this.isFollowing || document.hidden) await sleep(200);
      else isDone = await this.readPage().catch((error) => this.handleError(error));
    }
    this.button.hidden = true;
  }

  async readPage() {
    const page = await callAPI(this.log.dataset.source, { method: "POST", body: JSON.stringify(this.query) });
    if (!this.isFollowing) return false; // the cursor is unchanged, so this page is read again on resume
    Object.assign(this.query, { cursor: page.cursor, wait_ms: 10_000 });
    this.showChunks(page.chunks);
    this.showRemovedOutput(page.removed ?? []);
    if (page.unreachable.length) this.showStatus(`No answer from ${page.unreachable.join(", ")}; trying again`);
    else if (page.job_ended && !page.more) {
      if (this.nodesWithRemovedOutput.size) this.showStatus("The job has ended, and some of its output was removed");
      else this.showStatus(this.log.firstChild ? "The job has ended" : "The job has ended, and there is nothing to show");
      return true;
    } else if (this.isFromStart && this.linesSincePause >= maxLineCount / 2) this.setFollowing(false, "Paused; there is more");
    else this.showStatus(this.log.firstChild ? "Following" : "Nothing has been written yet");
    await sleep(page.more ? 0 : page.unreachable.length ? 2000 : 100);
    return false;
  }

  async handleError(error) {
    const isPermanent = error.status < 500 && error.status !== 401;
    this.showStatus(isPermanent ? error.message : "No answer; trying again");
    await sleep(isPermanent ? 0 : 1000);
    return isPermanent;
  }

  showChunks(chunks) {
    const { log } = this;
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    for (const chunk of chunks) this.appendChunk(chunk);
    const lineLimit = this.isFromStart ? Math.max(maxLineCount, this.linesSincePause) : maxLineCount;
    for (let excessCount = log.childElementCount - lineLimit; excessCount > 0; excessCount--) log.firstChild.remove();
    if (isAtEnd && !this.isFromStart) log.scrollTop = log.scrollHeight;
  }

  showRemovedOutput(nodeNames) {
    for (const name of nodeNames) {
      if (this.nodesWithRemovedOutput.has(name)) continue;
      this.nodesWithRemovedOutput.add(name);
      const textContent = `Output was removed from node ${name}, so this log may be incomplete`;
      this.log.append(Object.assign(document.createElement("div"), { className: "annotation", textContent }));
    }
  }

  appendChunk(chunk) {
    const key = `${chunk.group}.${chunk.index} ${chunk.attempt} ${chunk.stream}`;
    const stream = this.streams.get(key) ?? { decoder: new TextDecoder(), line: null };
    this.streams.set(key, stream);
    if (chunk.skip_cause) {
      const cause = chunk.skip_cause === "removed" ? "are no longer on the node" : "were dropped by the log size limit";
      this.appendLine(chunk, "annotation").append(`${chunk.skipped} bytes ${cause}`);
      stream.line = null;
    }
    const bytes = Uint8Array.from(atob(chunk.data), (char) => char.charCodeAt(0));
    const text = stream.decoder.decode(bytes, { stream: !chunk.last }).replace(ansiEscapePattern, "");
    for (const fragment of text.match(/[^\n]*\n|[^\n]+/g) ?? []) {
      stream.line ??= this.appendLine(chunk, chunk.stream);
      stream.line.append(fragment);
      if (fragment.endsWith("\n") || stream.line.textContent.length > maxLineLength) stream.line = null;
    }
    if (chunk.last) this.streams.delete(key);
  }

  appendLine(chunk, className) {
    const line = Object.assign(document.createElement("div"), { className });
    const label = [this.query.index === undefined && `${chunk.group}.${chunk.index}`, chunk.attempt > 1 && `attempt ${chunk.attempt}`];
    if (label.some(Boolean)) line.dataset.task = label.filter(Boolean).join(" ");
    this.linesSincePause++;
    return this.log.appendChild(line);
  }
}
