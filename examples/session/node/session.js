// A Corona session that runs three one-second tasks, one per slot. It requires Node.js 26.
//
//   corona idl --out idl && thrift --gen js:node,es6 idl/corona2013.thrift
//   npm install && node session.js 127.0.0.1:8888
"use strict";

const { once } = require("node:events");
const net = require("node:net");
const os = require("node:os");
const { setTimeout: sleep } = require("node:timers/promises");
const thrift = require("thrift");
const ClusterManagerService = require("./gen-nodejs/ClusterManagerService");
const SessionDriverService = require("./gen-nodejs/SessionDriverService");
const types = require("./gen-nodejs/corona2013_types");

const TASK_COUNT = 3, TASK_MILLIS = 1000, HEARTBEAT_MILLIS = 10_000;
const [, host, port] = process.argv[2].match(/(.*):(\d+)/);

// Retries method after a transport error, INTERNAL_ERROR or SafeModeException. Every method is safe to retry.
async function callWithRetry(method, ...args) {
  for (;; await sleep(500)) {
    const connection = thrift.createConnection(host, port, { transport: thrift.TFramedTransport, timeout: 30_000 });
    const disconnected = new Promise((resolve) => {
      for (const event of ["error", "close", "timeout"]) connection.on(event, resolve);
    });
    try {
      const reply = thrift.createClient(ClusterManagerService, connection)[method](...args);
      if (await Promise.race([reply.then(() => true), disconnected.then(() => false)])) return reply;
    } catch (error) {
      const isRetryable = error.type === thrift.Thrift.TApplicationExceptionType.INTERNAL_ERROR;
      if (!isRetryable && !(error instanceof types.SafeModeException)) throw error;
    } finally {
      connection.destroy();
    }
  }
}

// Serves unframed callbacks on the local address of the route to the manager, and returns that address.
async function startCallbackServer(callbacks) {
  const probe = net.connect(port, host);
  await once(probe, "connect");
  const server = thrift.createServer(SessionDriverService, callbacks).listen(0, probe.localAddress);
  probe.destroy();
  await once(server, "listening");
  server.on("error", () => {}); // the manager reconnects after a connection error
  return new types.InetAddress({ host: server.address().address, port: server.address().port });
}

async function main() {
  const handle = await callWithRetry("getNextSessionId");
  const pendingIds = new Set();
  const runningTasks = new Map(); // node name by request id
  let lastRequestId = 0, unfinishedCount = TASK_COUNT;

  async function requestSlot() {
    const id = ++lastRequestId; // ids are never reused, so a duplicate callback can be detected
    pendingIds.add(id);
    await callWithRetry("requestResource", handle, [new types.ResourceRequest({ id, type: types.ResourceType.MAP })]);
  }

  async function releaseTask(id, reason) {
    console.log(reason, String(id), "on", runningTasks.get(id));
    runningTasks.delete(id);
    await callWithRetry("releaseResource", handle, [id]);
  }

  async function runTask(grant) {
    if (!pendingIds.delete(grant.id)) return;
    runningTasks.set(grant.id, grant.nodeName);
    console.log("started", String(grant.id), "on", grant.nodeName);
    await sleep(TASK_MILLIS);
    if (!runningTasks.has(grant.id)) return;
    await releaseTask(grant.id, "finished");
    if (--unfinishedCount > 0) return;
    await callWithRetry("sessionEnd", handle, types.SessionStatus.SUCCESSFUL).catch((error) => {
      if (!(error instanceof types.InvalidSessionHandle)) throw error; // expected if sessionEnd was retried
    });
    process.exit(0);
  }

  function replaceLostTasks(isLost) {
    for (const [id, node] of runningTasks) if (isLost(id, node)) releaseTask(id, "lost").then(requestSlot);
  }

  // The callbacks return immediately, because the manager blocks on each reply.
  const address = await startCallbackServer({
    grantResource: (handle, granted) => granted.forEach(runTask),
    revokeResource: (handle, revoked, force) => replaceLostTasks((id) => revoked.some((grant) => grant.id === id)),
    processDeadNode: (handle, deadNode) => replaceLostTasks((id, node) => node === deadNode),
  });
  const info = new types.SessionInfo({ address, name: "node example", userId: os.userInfo().username });
  await callWithRetry("sessionStart", handle, info);
  console.log("session", handle);
  setInterval(() => unfinishedCount > 0 && callWithRetry("sessionHeartbeat", handle), HEARTBEAT_MILLIS);
  for (let task = 0; task < TASK_COUNT; task++) await requestSlot();
}

main();
