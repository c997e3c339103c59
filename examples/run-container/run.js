// Runs one command through the container API, with Thrift's standard HTTP client. It requires Node.js 26, CORONA_ADDR
// and CORONA_TOKEN, and does not retry calls.
//
//   npm install thrift && corona idl --out idl && thrift -r --gen js:node,es6 idl/api.thrift
//   CORONA_CA_PEM="$(corona ca)" node run.js sleep 3
"use strict";

const thrift = require("thrift");
const Containers = require("./gen-nodejs/Containers");
const api = require("./gen-nodejs/api_types");
const common = require("./gen-nodejs/common_types");

const managerUrl = new URL("https://" + process.env.CORONA_ADDR.split(",")[0]);
const connection = thrift.createHttpConnection(managerUrl.hostname, managerUrl.port || 443, {
  path: api.CONTAINERS_PATH,
  https: true,
  headers: { Authorization: "Bearer " + process.env.CORONA_TOKEN },
  nodeOptions: { ca: process.env.CORONA_CA_PEM },
});
const containers = thrift.createHttpClient(Containers, connection);

async function runContainer(argv) {
  const { session } = await containers.registerSession(new api.SessionSpec({ name: argv.join(" ") }));
  // The manager deduplicates asks by id, so every allocate call can resend this one.
  const request = new api.AllocateRequest({ session, responseId: 0, asks: [new api.Ask({ id: 1 })] });
  for (;;) {
    const response = await containers.allocate(request);
    request.responseId = response.responseId;
    for (const grant of response.grants) {
      console.log("running on", grant.node);
      const launch = new common.LaunchSpec({ argv });
      await containers.startContainer(new api.StartRequest({ session, grant: grant.id, launch }));
    }
    for (const { exitStatus } of response.ended) {
      const state = exitStatus.code === 0 ? api.ApplicationState.SUCCEEDED : api.ApplicationState.FAILED;
      await containers.finishSession(session, state, exitStatus.diagnostics);
      return exitStatus.code;
    }
  }
}

function exitWithError(error) {
  console.error(error.message);
  process.exit(125);
}

connection.on("error", exitWithError);
runContainer(process.argv.slice(2)).then((code) => process.exit(code), exitWithError);
