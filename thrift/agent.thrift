// The agent protocol. The agent opens every connection, and receives commands in the response to poll.
// Every call requires an agent or admin token, and is safe to retry.

include "common.thrift"

namespace go agents

const string AGENTS_PATH = "/thrift/agent"

struct Agent {
  1: string name
  /** A random secret. It changes when the agent loses the state of its previous containers. */
  2: string instance
}

struct Offer {
  1: Agent agent
  2: string host
  /** A random secret that identifies the agent's work directory, generated when that directory is created. */
  3: string folder
  4: common.Resources capacity
  5: list<string> labels
  6: bool adminOnly
  7: i32 firstPort
  8: i32 lastPort
  /** A human-readable description of how resource limits are enforced. */
  9: string limits
}

struct Launch {
  1: i64 serial
  2: string session
  3: string name
  /** Launches with the same value run sequentially. */
  4: i64 lane
  5: common.Resources size
  6: list<i32> ports
  /** An index into Orders.specs. */
  7: i32 spec
  /** arguments and env are appended to the argv and env of the referenced LaunchSpec. */
  8: list<string> arguments
  9: list<string> env
  /** The container must not run while the lease is expired, because the manager may start it elsewhere. */
  10: bool requiresLease
}

struct OutputRead {
  1: i64 number
  2: common.OutputQuery query
  3: i32 maxBytes
  /** The first index id that the agent reported for the session, or empty if the manager has none. */
  4: string indexId
}

struct Orders {
  /** False if this instance is not registered, in which case it must call join. */
  1: bool known
  2: list<common.LaunchSpec> specs
  3: list<Launch> launches
  /** The Launch.serial of each container to stop. */
  4: list<i64> stops
  /** The highest serial number that this batch covers. */
  5: i64 through
  6: list<OutputRead> reads
  /** The manager reschedules no container of this node until leaseMs after it received the poll. */
  7: i64 leaseMs
}

struct Outcome {
  1: i64 serial
  2: common.ExitStatus status
  /** True if the failure was caused by the node and would affect any container. */
  3: bool nodeFault
}

struct Report {
  1: list<i64> started
  2: list<Outcome> ended
  /** The ids of the sessions that have new output. */
  3: list<string> wrote
  /** Maps each session in wrote to the id of the output index that was written to. */
  4: map<string, string> indexIds
}

struct Health {
  /** The reason that the node cannot run containers, or empty if it is healthy. */
  1: string problem
  /** Negative if unknown. */
  2: i64 freeMemoryMB
  3: i64 freeDiskMB
}

service Agents {
  /**
   * Registers the agent. taken is the serial number of the last command that this instance acknowledged. Returns false
   * if the manager has expired this instance's registration: the agent must then stop all its containers and join as a
   * new instance.
   */
  bool join(1: Offer offer, 2: i64 taken)

  /** Long-polls up to 10 seconds for commands with a serial number above taken. Also acts as the heartbeat. */
  Orders poll(1: Agent agent, 2: i64 taken, 3: Health health)

  /** Returns after the Report is committed. If leaving is true, the node is then removed. */
  void report(1: Agent agent, 2: Report news, 3: bool leaving)

  /** Sends the result of the OutputRead with the given number. */
  void deliver(1: Agent agent, 2: i64 number, 3: common.OutputPage page, 4: string failure)

  /** Returns a chunk of the uploaded file sha256, starting at offset. The result is empty at end of file. */
  binary download(1: string sha256, 2: i64 offset)
}
