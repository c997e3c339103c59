/** Types shared by the container, job and agent APIs: resources, launch specs, exit statuses and output. */

namespace cpp corona.common
namespace go common
namespace java corona.common
namespace js CoronaCommon
namespace netstd Corona.Common
namespace perl Corona.Common
namespace php Corona.Common
namespace py corona_common
namespace rb CoronaCommon

struct Resources {
  1: i64 cpus
  2: i64 memoryMB
  /** Counts of named resources, such as gpu. */
  3: optional map<string, i64> named
}

/** An input file in a container's directory. A large file may be shared between containers, and is then read-only. */
struct File {
  /** A relative path. For an archive, the directory to extract into, which may be ".". */
  1: string path
  /** The SHA-256 of the content, in lower-case hexadecimal. */
  2: string sha256
  /** An http or https URL, or empty for an uploaded file. */
  3: string url
  4: bool executable
  /** If true, the file is extracted as a zip or tar archive. A tar may be compressed with gzip, bzip2, xz or zstd. */
  5: bool unpack
}

/** The command, environment, files and ports of a container. */
struct LaunchSpec {
  /** Executed directly, without a shell. */
  1: list<string> argv
  /** Environment variables, each as NAME=value. */
  2: list<string> env
  3: list<File> files
  /** An absolute working directory. If empty, the container's directory. */
  4: string cwd
  /** The run time limit. 0 means no limit. */
  5: i64 timeoutMs
  /** The delay between SIGTERM and SIGKILL. 0 means 10 seconds. */
  6: i64 graceMs
  /** Globs of the files to keep from the container's directory. `**` matches any number of directories. */
  7: list<string> outputs
  /** Port names. Each is assigned a port number, which is exported as CORONA_PORT_<NAME>. */
  8: list<string> ports
}

enum ContainerState {
  STARTING = 1
  RUNNING = 2
  STOPPING = 3
  ENDED = 4
}

enum ExitReason {
  /** The process exited, or was terminated by a signal that the agent did not send. */
  EXITED = 1
  OUT_OF_MEMORY = 2
  TIMED_OUT = 3
  /** The owner stopped the container or released its grant. */
  STOPPED = 4
  PREEMPTED = 5
  /** The node was lost, or had the fault that diagnostics describes. The container's result is unknown. */
  LOST = 6
  /** The command could not be started. */
  LAUNCH_FAILED = 7
  /** Returned to the manager unstarted, because the preceding container on the same grant ran too long. */
  RETURNED = 8
}

struct ExitStatus {
  1: ExitReason reason
  /** The exit code in the shell's convention, or -1 if no process ran or its result is unknown. */
  2: i32 code
  3: i32 signal
  4: string diagnostics
  5: i64 runTimeMicros
}

enum Stream {
  STDOUT_LOG = 1
  STDERR_LOG = 2
  /** A file that LaunchSpec.outputs matched. */
  OUTPUT_FILE = 4
}

/** Requests the next page of output from a session's running and ended containers. */
struct OutputQuery {
  1: string session
  /** Selects one container. */
  2: string name
  /** Selects the containers whose names start with prefix. */
  3: string prefix
  /** A bitmask of the Stream values to read. */
  4: i32 streams
  /** If positive, reading starts tailBytes before the end of each log. */
  5: i64 tailBytes
  /** Empty in the first query, then the previous OutputPage.cursor. */
  6: binary cursor
  /** The long-poll timeout when there is no new output, at most 30 seconds. */
  7: i64 waitMs
}

enum SkipCause {
  /** The log exceeded the agent's --log-size. */
  LOG_SIZE_LIMIT = 0
  /** The agent's --output-size or --output-age evicted the bytes, or they are missing from its disk. */
  REMOVED = 1
}

/** A contiguous byte range of one stream of one container. A chunk boundary can fall within a line. */
struct Chunk {
  1: string container
  2: Stream stream
  /** The path of an OUTPUT_FILE. Invalid UTF-8 bytes are replaced with U+FFFD, and rawPath is then set. */
  3: string path
  4: bool executable
  5: i64 offset
  /** The number of bytes immediately before offset that the node no longer stores. See skipCause. */
  6: i64 skipped
  7: binary data
  /** True for the final chunk of the stream. */
  8: bool isLast
  /** The exact bytes of a path that is not UTF-8. */
  9: optional binary rawPath
  10: optional SkipCause skipCause
}

struct OutputPage {
  1: list<Chunk> chunks
  2: binary cursor
  /** True if the next page is available without waiting. */
  3: bool more
  /** Nodes that store output but did not respond. The next query retries them. */
  4: list<string> unreachable
  /** Nodes that held output of the session and have removed some or all of it, without a record of which streams. */
  5: optional list<string> removed
}
