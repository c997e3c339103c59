// Uploads input files for containers, and reads container output.

include "common.thrift"

namespace cpp corona.files
namespace go files
namespace java corona.files
namespace js CoronaFiles
namespace netstd Corona.Files
namespace perl Corona.Files
namespace php Corona.Files
namespace py corona_files
namespace rb CoronaFiles

const string FILES_PATH = "/thrift/files"

/** The maximum length of the piece argument of upload. */
const i32 MAX_PIECE_BYTES = 524288

service Files {
  /**
   * Stores a chunk of a file of up to 64 MiB, and returns the next offset, which equals size when the upload is
   * complete. A chunk at any other offset is ignored, so an empty one queries the current offset. An unreferenced file
   * is retained for a week, or for a minute when storage space is low.
   */
  i64 upload(1: string sha256, 2: i64 size, 3: i64 offset, 4: binary piece)

  /** Reads logs and output files. Restricted to the session's owner, its application master and admins. */
  common.OutputPage readOutput(1: common.OutputQuery query)
}
