// The Corona port in its 2013 dialect, which new clients should use.
//
// Calls to the manager use the strict binary protocol over a framed transport.
// Callbacks to a session use the same protocol over an unframed transport.
// docs/writing-a-client.md shows how to generate a client from this file and request a slot.

namespace cpp corona.v2013
namespace go corona2013
namespace java corona.v2013
namespace js Corona2013
namespace netstd Corona.V2013
namespace perl Corona.V2013
namespace php Corona.V2013
namespace py corona2013
namespace rb Corona2013

/** A slot type. Each node has a separate slot count for each type. */
enum ResourceType {
  MAP = 0,
  REDUCE = 1,
  JOBTRACKER = 2,
}

/** Determines the scheduling order of the sessions in a pool. */
enum SessionPriority {
  VERY_LOW = 0,
  LOW = 1,
  NORMAL = 2,
  HIGH = 3,
  VERY_HIGH = 4,
}

/** sessionEnd accepts every value except RUNNING. */
enum SessionStatus {
  RUNNING = 1,
  FAILED = 2,
  SUCCESSFUL = 3,
  KILLED = 4,
  TIMED_OUT = 5,
  KILLED_ABORTED = 6,
  FAILED_JOBTRACKER = 7,
}

struct InetAddress {
  1: required string host,
  2: required i32 port,
}

/** The size of a node or of a request. A request consumes max(numCpus, 1) slots. */
struct ComputeSpecs {
  1: required i16 numCpus,
  2: optional i16 networkMBps,
  3: optional i32 memoryMB,
  4: optional i32 diskGB,
}

struct ClusterNodeInfo {
  /** Identifies the node in the cluster. */
  1: required string name,
  2: required InetAddress address,
  3: required ComputeSpecs total,
  /** The host's currently free memory and disk space. */
  4: optional ComputeSpecs free,
  /** Maps each resource type that the node offers to the appInfo of its grants. */
  5: optional map<ResourceType, string> resourceInfos,
}

struct ResourceRequest {
  /** Chosen by the session. A request whose id is in use and not yet released is ignored. */
  1: required i32 id,
  /** Preferred hosts. The scheduler falls back to their racks, and then to any node. */
  2: optional list<string> hosts,
  /** Defaults to one slot. */
  3: optional ComputeSpecs specs,
  4: required ResourceType type,
  /** Hosts on which the request is never granted. */
  5: optional list<string> excludeHosts,
}

struct ResourceGrant {
  /** The id of the request. */
  1: required i32 id,
  2: required string nodeName,
  3: required InetAddress address,
  /** Milliseconds since the epoch. */
  4: required i64 grantedTime,
  5: required ResourceType type,
  /** The node's resourceInfos entry for this type, usually the address that accepts tasks. */
  6: optional string appInfo,
}

struct PoolInfoStrings {
  1: required string poolGroupName,
  2: required string poolName,
}

struct SessionInfo {
  /** The address at which the session serves SessionDriverService. */
  1: required InetAddress address,
  2: required string name,
  3: required string userId,
  4: optional list<string> groupIds,
  /** Defaults to the pool named after userId in the default group. */
  5: optional PoolInfoStrings poolInfoStrings,
  /** Defaults to NORMAL. */
  6: optional SessionPriority priority,
  /** Exempts the session's grants from preemption, unless its pool forbids the exemption. */
  7: optional bool noPreempt,
  /** The URL of the session's status page. */
  8: optional string url,
  /** Milliseconds since the epoch. It orders the sessions of a DEADLINE pool. */
  9: optional i64 deadline,
}

struct ClusterManagerInfo {
  1: required string url,
  /** The directory in which a job tracker writes its history. */
  2: required string jobHistoryLocation,
}

struct SessionRegistrationData {
  1: required string handle,
  2: required ClusterManagerInfo clusterManagerInfo,
  /** The pool that the session runs in, after any redirect. */
  3: required PoolInfoStrings poolInfoStrings,
}

/** One session's task statistics for a node. Repeated reports of failures blacklist the node. */
struct NodeUsageReport {
  1: required string nodeName,
  2: required i32 numTotalTasks,
  3: required i32 numSucceeded,
  4: required i32 numKilled,
  5: required i32 numFailed,
  6: required i32 numTimeout,
  7: required i32 numSlow,
  8: required i32 numFailedConnections,
}

struct HeartbeatArgs {
  /** The highest ids in the last request list and the last grant list. The manager ignores both. */
  1: required i32 requestId,
  2: required i32 grantId,
  /** Peak memory, instantaneous memory and resident size, in bytes. Clients up to February 2013 omit this field. */
  3: optional map<ResourceType, list<i64>> resourceUsages,
}

struct RunningSession {
  1: required string handle,
  2: required string name,
  3: required string userId,
  4: required PoolInfoStrings poolInfo,
  5: optional SessionPriority priority,
  6: optional i64 deadline,
  /** The session's grant count by resource type. */
  7: optional map<ResourceType, i32> runningResources,
}

struct ActualPoolInfoArgs {
  1: required PoolInfoStrings poolInfoString,
  /** In bytes. A pool can redirect jobs above a size threshold to another pool. */
  2: required i64 jobInputSize,
}

struct ActualPoolInfoResponse {
  1: required PoolInfoStrings poolInfoString,
  /** The pool's whitelist setting, which the manager returns without interpreting it. */
  2: required string whitelist,
}

struct NodeHeartbeatResponse {
  /** If true, the node must restart. The manager has already removed it. */
  1: required bool restartFlag,
}

struct RestartNodesArgs {
  /** If true, discards any rolling restart in progress. */
  1: required bool force,
  2: required i32 batchSize,
}

struct RestartNodesResponse {}

struct KillSessionsArgs {
  1: required list<string> sessionIds,
  /** The requester's name, which is only logged. */
  2: required string who,
}

/** The session has ended or does not exist, or the operation is not permitted for it. */
exception InvalidSessionHandle {
  /** The session handle, or an error message. */
  1: required string handle,
}

/** The include or exclude list rejects this node. */
exception DisallowedNode {
  1: required string host,
}

exception InvalidPoolInfo {
  /** An error message. */
  1: required string poolInfo,
}

/** The manager is in safe mode, and the call had no effect. Retry it later. */
exception SafeModeException {}

/** Served by each session. Calls are delivered in order and at least once, so duplicates are possible. */
service SessionDriverService {
  void grantResource(1: string handle, 2: list<ResourceGrant> granted),

  /** The slots are already deallocated. Stop their tasks, release the ids, and request slots with new ids. */
  void revokeResource(1: string handle, 2: list<ResourceGrant> revoked, 3: bool force),

  /** Reports that node is lost. Treat every grant on it as revoked. */
  void processDeadNode(1: string handle, 2: string node),
}

/**
 * Served by the manager, which replies after the call's effect is durable. An invalid call causes a
 * TApplicationException whose message gives the cause.
 */
service ClusterManagerService {
  /** Returns a new handle for sessionStart. */
  string getNextSessionId() throws (1: SafeModeException e),

  /** Idempotent: a retry with the same handle and info.address returns the same result. */
  SessionRegistrationData sessionStart(1: string handle, 2: SessionInfo info)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Changes the name, url, priority and deadline. */
  void sessionUpdateInfo(1: string handle, 2: SessionInfo info)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Ends the session, releases its grants and cancels its pending requests. */
  void sessionEnd(1: string handle, 2: SessionStatus status)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Resets the session's expiry timer. */
  void sessionHeartbeat(1: string handle)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** A heartbeat that also reports memory use. */
  void sessionHeartbeatV2(1: string handle, 2: HeartbeatArgs heartbeatArgs)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Accepts or rejects requestList atomically. A grant can arrive before the reply. */
  void requestResource(1: string handle, 2: list<ResourceRequest> requestList)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Removes the pending, granted or revoked requests in idList. Unknown ids are ignored. */
  void releaseResource(1: string handle, 2: list<i32> idList)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Registers node on the first call, and resets its expiry timer on later calls. */
  NodeHeartbeatResponse nodeHeartbeat(1: ClusterNodeInfo node)
    throws (1: DisallowedNode e, 2: SafeModeException f),

  void nodeFeedback(1: string handle, 2: list<ResourceType> resourceTypes, 3: list<NodeUsageReport> stats)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Returns the pool to which a job of size a.jobInputSize should be submitted. */
  PoolInfoStrings getActualPoolInfo(1: ActualPoolInfoArgs a)
    throws (1: InvalidPoolInfo e, 2: SafeModeException f),

  ActualPoolInfoResponse getActualPoolInfoV2(1: ActualPoolInfoArgs a)
    throws (1: InvalidPoolInfo e, 2: SafeModeException f),

  list<RunningSession> getSessions() throws (1: SafeModeException e),

  SessionInfo getSessionInfo(1: string handle)
    throws (1: InvalidSessionHandle e, 2: SafeModeException f),

  /** Kills the session. It receives no callback; its next call fails. */
  void killSession(1: string sessionId) throws (1: SafeModeException e),

  void killSessions(1: KillSessionsArgs killSessionsArgs) throws (1: SafeModeException e),

  // The following methods are accepted only from the manager's admin networks.

  /** Reloads the include and exclude lists. */
  void refreshNodes() throws (1: SafeModeException e),

  /** Starts a rolling restart of all nodes, batchSize at a time. */
  RestartNodesResponse restartNodes(1: RestartNodesArgs restartNodesArgs) throws (1: SafeModeException e),

  /** Enables or disables safe mode, which pauses scheduling and expiry. Returns true on success. */
  bool setSafeMode(1: bool safeMode),

  /** Writes a snapshot. The state is durable without one. */
  bool persistState(),
}

/**
 * Served over a framed transport by Hadoop's proxy job tracker. While the flag is set, its clients wait for the manager
 * instead of failing.
 */
service CoronaProxyJobTrackerService {
  void setClusterManagerSafeModeFlag(1: bool flagValue),

  bool getClusterManagerSafeModeFlag(),
}
