/**
 * The job API, for jobs whose tasks the manager runs without an application master. Served at JOBS_PATH on the HTTP
 * port, for user and admin tokens. Timestamps are milliseconds since the epoch, or 0 before the event.
 */

include "common.thrift"

namespace cpp corona.jobs
namespace go jobsapi
namespace java corona.jobs
namespace js CoronaJobs
namespace netstd Corona.Jobs
namespace perl Corona.Jobs
namespace php Corona.Jobs
namespace py corona_jobs
namespace rb CoronaJobs

const string JOBS_PATH = "/thrift/jobs"

/** Tasks that differ only in their index. The fields are those of a job file's [[group]]. */
struct GroupSpec {
  1: string name
  2: common.LaunchSpec run
  3: common.Resources size
  /** Task indices, such as "1-100,200-300:10". Set only one of indices, lines and count. */
  4: string indices
  /** Creates one task per line, indexed from 1. The line is the task's last argument. */
  5: list<string> lines
  /** The number of tasks, indexed from 0. */
  6: i32 count
  7: list<string> hosts
  8: list<string> labels
  9: list<string> startAfter
  10: bool gang
  11: bool isService
  /** A service's restart policy: "always", "on-failure" or "never". */
  12: string restart
  /** The retry limit. For a service, -1 means unlimited restarts. */
  13: i32 retries
  /** Hosts or node names that the tasks never run on. */
  14: optional list<string> excludeHosts
}

struct JobSpec {
  1: string name
  2: string pool
  /** The priority within the pool, from -2 to 2. */
  3: i8 priority
  /** If true, all groups are scheduled as one gang. */
  4: bool gang
  5: list<GroupSpec> groups
}

struct TaskCounts {
  1: i32 total
  2: i32 waiting
  3: i32 running
  4: i32 succeeded
  5: i32 failed
  6: i32 cancelled
  /** Service tasks that were stopped because the job no longer required them. */
  7: i32 stopped
}

struct JobSummary {
  1: i64 id
  2: string name
  3: string user
  4: string pool
  5: string session
  /** "waiting", "running" or "cancelling" while active; then "succeeded", "failed" or "cancelled". */
  6: string state
  /** The reason for the cancellation. */
  7: string reason
  8: i64 submittedAt
  9: i64 startedAt
  10: i64 endedAt
  11: TaskCounts tasks
}

struct GroupStatus {
  1: string name
  2: bool isService
  3: common.Resources size
  4: TaskCounts tasks
  /** The indices of the failed tasks. Ends in "..." if the list of ranges is truncated. */
  5: string failed
  /** command, env and outputs are returned only to the owner and admins. */
  6: list<string> command
  7: list<string> env
  8: list<string> outputs
  /** Succeeded tasks with diagnostics, such as an output pattern that matched no file. */
  9: optional i32 warningCount
  /** The first of those diagnostics, for the owner and admins only. */
  10: optional string firstWarning
}

struct JobStatus {
  1: JobSummary summary
  2: list<GroupStatus> groups
  /** The reasons that the job's tasks are pending. */
  3: list<string> why
  /** Nodes excluded for this job, because its tasks fail on them and succeed on other nodes. */
  4: optional list<string> excludedNodes
}

struct TaskStatus {
  1: string group
  2: i32 index
  /** The latest attempt number, starting at 1. */
  3: i32 attempt
  /** The name of a TaskCounts field, such as "running". */
  4: string state
  5: string node
  /** Maps each port name to host:port. */
  6: map<string, string> addresses
  7: i64 startedAt
  /** The time of the next scheduled restart. */
  8: i64 dueAt
  /** The exit status of the last ended attempt. A large group retains it only for the first failures. */
  9: optional common.ExitStatus exitStatus
  10: i64 endedAt
  11: string line
}

/** An empty field applies no filter. A page has at most 1,000 items. */
struct JobQuery {
  1: string user
  2: string pool
  3: string state
  /** If true, selects only jobs that have not ended. */
  4: bool active
  /** A job id, or a substring of a job name or user name. */
  5: string search
  6: i32 offset
  7: i32 limit
  /** If true, selects only the caller's jobs. */
  8: bool mine
}

struct JobPage {
  1: i32 total
  /** Sorted newest first. */
  2: list<JobSummary> jobs
}

struct TaskQuery {
  1: string group
  2: string state
  3: i32 offset
  4: i32 limit
}

struct TaskPage {
  1: i32 total
  2: list<TaskStatus> tasks
}

struct JobOutputQuery {
  /** group, index and attempt filter the output. group is optional if the job has only one group. */
  1: string group
  2: optional i32 index
  3: i32 attempt
  /** The remaining fields match common.OutputQuery. For OUTPUT_FILE, only each task's latest attempt is read. */
  4: i32 streams
  5: i64 tailBytes
  6: binary cursor
  /** The long-poll timeout. The call also returns when the job ends. */
  7: i64 waitMs
}

struct JobOutputPage {
  /** A container is named GROUP.INDEX.ATTEMPT.N. */
  1: common.OutputPage output
  /** The job before the page was read. If it has ended, a page with neither more nor unreachable set is the last. */
  2: JobSummary job
}

/** Any user may list jobs and read their status. The other calls are restricted to the job's owner and admins. */
service Jobs {
  /** Submits a job whose files are already uploaded. A retry with the same Corona-Call-Id returns the same job. */
  JobSummary submit(1: JobSpec spec)
  JobPage listJobs(1: JobQuery query)
  JobStatus getJob(1: i64 id)
  TaskPage listTasks(1: i64 id, 2: TaskQuery query)
  /** Returns when the job has ended, or after waitMs, which is at most 30 seconds. */
  JobSummary waitJob(1: i64 id, 2: i64 waitMs)
  JobOutputPage readOutput(1: i64 id, 2: JobOutputQuery query)
  JobSummary cancelJob(1: i64 id)
  /** Runs the failed and cancelled tasks again. */
  JobSummary retryJob(1: i64 id)
  /** Sets a service's instance count. group is optional if the job has only one service. */
  JobSummary scaleJob(1: i64 id, 2: string group, 3: i32 count)
}
