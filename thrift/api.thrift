/**
 * The container API, with which a framework allocates cluster resources and runs processes on them.
 *
 * POST each call to /thrift/containers on the HTTP port, in the binary protocol, with the header "Authorization: Bearer
 * TOKEN". Retry a call after a connection error or status 503: calls are idempotent. registerSession and
 * submitApplication are idempotent only with the header "Corona-Call-Id", a random id that is the same in every retry.
 */

include "common.thrift"

namespace cpp corona.api
namespace go api
namespace java corona.api
namespace js CoronaApi
namespace netstd Corona.Api
namespace perl Corona.Api
namespace php Corona.Api
namespace py corona_api
namespace rb CoronaApi

const string CONTAINERS_PATH = "/thrift/containers"

/** As AllocateRequest.responseId: applies the changes but returns no events, which a concurrent call can poll for. */
const i32 NO_NEWS = -1

enum RefusalCode {
  /** An argument is invalid, and Refusal.message identifies it. The call had no effect. */
  INVALID = 1
  NOT_FOUND = 2
  /** The object belongs to another user or session. */
  FORBIDDEN = 3
  /** A later attempt has replaced the caller, or the session has ended. The caller must exit. */
  FENCED = 4
  /** The grant was released or revoked. allocate also reports a revocation. */
  GRANT_GONE = 5
}

exception Refusal {
  1: RefusalCode code
  2: string message
}

/** With an application's token, name, pool and priority are ignored, and the application's values apply. */
struct SessionSpec {
  1: string name
  /** If empty, the user's default pool. */
  2: string pool
  /** The priority within the pool, from -2 to 2. Higher values are scheduled first. */
  3: i32 priority
  /** host, port and trackingUrl locate the framework's service. The manager displays them and never connects. */
  4: string host
  5: i32 port
  6: string trackingUrl
}

struct Container {
  1: i32 grant
  /** Unique within the session. OutputQuery.name selects the container's logs by this name. */
  2: string name
  3: string node
  4: string host
  /** In the order of LaunchSpec.ports. */
  5: list<i32> ports
  6: common.ContainerState state
  /** Set when state is ENDED. */
  7: optional common.ExitStatus exitStatus
}

struct Registration {
  1: string session
  2: string pool
  3: common.Resources smallest
  /** The capacity of the largest node. A larger Ask stays pending until a node that fits it registers. */
  4: common.Resources largest
  5: i32 nodeCount
  /** The attempt number, starting at 1. */
  6: i32 attempt
  /** Running containers that earlier attempts started. Those attempts' asks and unused grants are discarded. */
  7: list<Container> survivors
  /** The liveness timeout: a master that makes no call for expiryMs is considered failed. */
  8: i64 expiryMs
}

struct Ask {
  /** Chosen by the caller; must not be negative. An Ask whose id this attempt has already used is ignored. */
  1: i32 id
  2: i32 count = 1
  /** The size of each grant. cpus = 0 is treated as 1, and memoryMB = 0 means no memory limit. */
  3: common.Resources size
  /** The priority within the session. Higher values are scheduled first. */
  4: i32 priority
  /** The preferred hosts. */
  5: optional list<string> hosts
  6: optional list<string> racks
  /** Pending asks with the same gang name are granted atomically: all of them in full, or none. */
  7: string gang
  /** If true, hosts is a hard constraint instead of a preference. */
  8: bool onlyHosts
  9: optional list<string> excludeHosts
  /** Labels that the node must all have. */
  10: optional list<string> labels
}

struct AllocateRequest {
  1: string session
  /** The last AllocateResponse.responseId, or 0 in the first call. The preceding id replays the same events. */
  2: i32 responseId
  3: optional list<Ask> asks
  /** The ids of the grants to release. Their containers are stopped. */
  4: optional list<i32> releases
  /** The ids of the asks to cancel. Grants that were already issued are not affected. */
  5: optional list<i32> cancels
  /** The completed fraction, from 0 to 1. */
  6: optional double progress
  /** The long-poll timeout, at most 30 seconds. */
  7: i32 waitMs = 10000
}

/** Resources allocated for one container. A grant expires unless a container is started on it or it is released. */
struct Grant {
  1: i32 id
  2: i32 ask
  3: string node
  4: string host
  5: string rack
  6: common.Resources size
}

enum RevocationCause {
  /** Preempted for a pool that is below its share. */
  PREEMPTED = 1
  NODE_LOST = 2
  /** No container was started on the grant before it expired. */
  EXPIRED = 3
}

/** A revoked grant, which needs no release. Its container, if any, ends and appears in AllocateResponse.ended. */
struct Revocation {
  1: i32 grant
  2: RevocationCause cause
  3: string message
  4: bool hadContainer
}

struct NodeChange {
  1: string node
  2: string host
  /** Whether the node now accepts new containers. */
  3: bool usable
}

/** Process the lists in field order, because one grant can appear in several of them. */
struct AllocateResponse {
  /** Incremented by each response that contains events. */
  1: i32 responseId
  2: list<Grant> grants
  3: list<Revocation> revocations
  /** Each container is reported once. Its grant is released when it ends. */
  4: list<Container> ended
  5: list<NodeChange> nodeChanges
  /** The number of usable nodes. */
  6: i32 nodeCount
  /** The free resources that the session could be granted now, capped by its pool's limits. */
  7: common.Resources headroom
}

struct StartRequest {
  1: string session
  2: i32 grant
  3: common.LaunchSpec launch
  /** Letters, digits, '_', '-' and '.'; the default is "container". Container.name is LABEL.GRANT_ID. */
  4: string label
}

enum ApplicationState {
  /** No resources are allocated to the master yet. */
  WAITING = 1
  /** The master has not called registerSession yet. */
  STARTING = 2
  RUNNING = 3
  SUCCEEDED = 4
  FAILED = 5
  KILLED = 6
}

struct ApplicationSpec {
  1: string name
  2: string pool
  3: i32 priority
  /** The size of the master's container. */
  4: common.Resources size
  /** CORONA_ADDR, CORONA_TOKEN and CORONA_CA_PEM are added to the master's environment. */
  5: common.LaunchSpec master
  /** 0 means 3. An attempt that is preempted, or whose node is lost, does not count towards this limit. */
  6: i32 maxAttempts
  /** Labels that the master's node must all have. */
  7: optional list<string> labels
}

/** The status of an application, or of a session that registered without one. */
struct Report {
  /** The application id, which is also its session id. */
  1: string id
  2: string name
  3: string user
  4: string pool
  5: ApplicationState state
  6: i32 attempt
  7: double progress
  8: string diagnostics
  9: string host
  10: i32 port
  11: string trackingUrl
  /** The container of the latest attempt. */
  12: string masterContainer
  /** The total resources of the session's grants. Only getReport sets used and waitingFor. */
  13: common.Resources used
  /** submittedAt and endedAt are milliseconds since the epoch, or 0 before the event. */
  14: i64 submittedAt
  15: i64 endedAt
  /** The reason that the master's request is still pending. */
  16: string waitingFor
}

struct Node {
  1: string name
  2: string host
  3: string rack
  4: list<string> labels
  5: common.Resources capacity
  6: common.Resources used
  /** Whether the node accepts new containers from the caller. */
  7: bool usable
}

service Containers {
  /** Starts a session or, with an application's token, attaches to that application's session. */
  Registration registerSession(1: SessionSpec spec) throws (1: Refusal refusal)

  /** Applies the changes in request, then long-polls for events. Also acts as the session's heartbeat. */
  AllocateResponse allocate(1: AllocateRequest request) throws (1: Refusal refusal)

  /** Starts a container on request.grant. A second call for the same grant returns the existing container. */
  Container startContainer(1: StartRequest request) throws (1: Refusal refusal)

  /** Returns a live container, or one of the last 1,000 that ended. */
  Container getContainer(1: string session, 2: i32 grant) throws (1: Refusal refusal)

  /** Sends SIGTERM, then SIGKILL after LaunchSpec.graceMs. allocate reports the exit. */
  void stopContainer(1: string session, 2: i32 grant) throws (1: Refusal refusal)

  /** Ends the session as SUCCEEDED, FAILED or KILLED, and stops its containers. A master has ten seconds to exit. */
  void finishSession(1: string session, 2: ApplicationState state, 3: string diagnostics) throws (1: Refusal refusal)

  /** Returns the application's id. */
  string submitApplication(1: ApplicationSpec spec) throws (1: Refusal refusal)

  Report getReport(1: string id) throws (1: Refusal refusal)

  /** Lists the caller's applications (all, for an admin), newest first. The last 1,000 that ended are retained. */
  list<Report> listApplications() throws (1: Refusal refusal)

  void killApplication(1: string id) throws (1: Refusal refusal)

  /** Lists the nodes that run containers, sorted by name. */
  list<Node> listNodes() throws (1: Refusal refusal)
}
