// The Corona port in its 2011 dialect. It is served for existing clients; write new ones against corona2013.thrift.
//
// Calls in both directions use the strict binary protocol over an unframed transport.
// Clients of October 2012 start sessions as here, with the two fields marked below, and otherwise use the types of 2013.

namespace cpp corona.v2011
namespace go corona2011
namespace java corona.v2011
namespace js Corona2011
namespace netstd Corona.V2011
namespace perl Corona.V2011
namespace php Corona.V2011
namespace py corona2011
namespace rb Corona2011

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

/** In this dialect, a node offers every resource type. */
struct ClusterNodeInfo {
  1: required string name,
  2: required InetAddress address,
  3: required ComputeSpecs total,
  /** Despite the field's name, task trackers report free memory and disk here, and the manager reads it as free. */
  4: optional ComputeSpecs used,
  /** Copied into each grant on the node. */
  5: optional string appInfo,
}

struct ResourceRequest {
  1: required i32 id,
  /** Preferred hosts. */
  2: optional list<string> hosts,
  3: optional ComputeSpecs specs,
  /** "M" for MAP, "R" for REDUCE, or any other type that the manager has slots of. */
  4: required string type,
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
  5: required string type,
  6: optional string appInfo,
}

struct SessionInfo {
  /** The address at which the session serves SessionDriverService. */
  1: required InetAddress address,
  2: required string name,
  3: required string userId,
  4: optional list<string> groupIds,
  /** A pool in the default group. If unset or empty, the pool named after userId. */
  5: optional string poolId,
  6: optional SessionPriority priority,
  7: optional bool noPreempt,
  8: optional string url,
  /** Added in October 2012. Milliseconds since the epoch. */
  9: optional i64 deadline,
}

struct ClusterManagerInfo {
  1: required string url,
  2: required string jobHistoryLocation,
}

struct SessionRegistrationData {
  1: required string handle,
  2: required ClusterManagerInfo clusterManagerInfo,
  /** The session's pool. Added in October 2012; clients of that version require it. */
  3: optional string pool,
}

/** The session has ended or does not exist, or the operation is not permitted for it. */
exception InvalidSessionHandle {
  /** The session handle, or an error message. */
  1: required string handle,
}

/** Served by each session. Calls are delivered in order and at least once, so duplicates are possible. */
service SessionDriverService {
  void grantResource(1: string handle, 2: list<ResourceGrant> granted),

  /** Reports grants that were preempted or lost with a node. Each request is pending again under the same id. */
  void revokeResource(1: string handle, 2: list<ResourceGrant> revoked, 3: bool force),
}

/**
 * Served by the manager. A disallowed node or an invalid call causes a TApplicationException. In safe mode, the reply
 * is delayed.
 */
service ClusterManagerService {
  /** Every call starts a new session. */
  SessionRegistrationData sessionStart(1: SessionInfo info),

  void sessionUpdateInfo(1: string handle, 2: SessionInfo info) throws (1: InvalidSessionHandle e),

  void sessionEnd(1: string handle, 2: SessionStatus status) throws (1: InvalidSessionHandle e),

  void sessionHeartbeat(1: string handle) throws (1: InvalidSessionHandle e),

  void requestResource(1: string handle, 2: list<ResourceRequest> requestList) throws (1: InvalidSessionHandle e),

  void releaseResource(1: string handle, 2: list<i32> idList) throws (1: InvalidSessionHandle e),

  void nodeHeartbeat(1: ClusterNodeInfo node),
}
