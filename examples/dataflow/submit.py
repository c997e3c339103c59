"""Counts the words in the input files on a corona cluster, and prints them by descending frequency."""

import argparse
import io
import sys
import time
import zipfile
from pathlib import Path

from cluster import containers, read_output_files, upload_file
from corona_api.ttypes import ApplicationSpec, ApplicationState
from corona_common.ttypes import File, LaunchSpec, Resources
from graph import RESULT_PATH


def build_program_archive() -> bytes:
    """Returns a zip archive of this directory's Python modules and the Thrift-generated code in gen-py."""
    source_directory, buffer = Path(__file__).parent, io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(source_directory.glob("*.py")):
            archive.write(path, path.name)
        for path in sorted(source_directory.glob("gen-py/*/*.py")):
            archive.write(path, path.relative_to(source_directory / "gen-py"))
    return buffer.getvalue()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_paths", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--pause", type=float, default=0, help="seconds that each vertex sleeps before it starts")
    options = parser.parse_args()

    input_files = [
        File(path=f"text-{index}", sha256=upload_file(path.read_bytes()))
        for index, path in enumerate(options.input_paths)
    ]
    master_spec = LaunchSpec(
        argv=[sys.executable, "master.py", *(file.path for file in input_files)],
        env=[f"DATAFLOW_PAUSE={options.pause}"],
        files=[File(path=".", sha256=upload_file(build_program_archive()), unpack=True), *input_files],
        outputs=[RESULT_PATH],
    )
    size = Resources(cpus=1, memoryMB=512)
    application_id = containers.submitApplication(ApplicationSpec(name="word count", size=size, master=master_spec))
    print("application", application_id, file=sys.stderr)
    try:
        while not (report := containers.getReport(application_id)).endedAt:
            time.sleep(0.2)
    except KeyboardInterrupt:
        containers.killApplication(application_id)
        return 130
    print(ApplicationState._VALUES_TO_NAMES[report.state] + ":", report.diagnostics, file=sys.stderr)
    if report.state != ApplicationState.SUCCEEDED:
        return 1
    sys.stdout.buffer.write(read_output_files(application_id, report.masterContainer)[RESULT_PATH])
    return 0


if __name__ == "__main__":
    sys.exit(main())
