"""Checks that Thrift's stock client decodes exceptions, and replies about files whose names are not UTF-8."""

import os
from typing import Any

from corona_common.ttypes import LaunchSpec, OutputQuery, Resources, Stream
from corona_files import Files
from corona_files.constants import FILES_PATH
from corona_jobs import Jobs
from corona_jobs.constants import JOBS_PATH
from corona_jobs.ttypes import GroupSpec, JobOutputQuery, JobSpec, TaskQuery
from corona_tokens import Tokens
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TApplicationException
from thrift.transport.THttpClient import THttpClient


def create_client(service: Any, path: str) -> Any:
    transport = THttpClient(f"http://{os.environ['CORONA_ADDR']}{path}")
    transport.setCustomHeaders({"Authorization": "Bearer " + os.environ["CORONA_TOKEN"]})
    return service.Client(TBinaryProtocol(transport))


jobs, files = create_client(Jobs, JOBS_PATH), create_client(Files, FILES_PATH)

launch = LaunchSpec(argv=["sh", "-c", r"printf data > $(printf 'caf\351.txt')"], outputs=["*.txt"])
group = GroupSpec(name="group", run=launch, size=Resources(cpus=1, memoryMB=64), count=1)
job = jobs.submit(JobSpec(name="job", groups=[group]))
while not job.endedAt:
    job = jobs.waitJob(job.id, 1000)
assert job.tasks.succeeded == 1, jobs.listTasks(job.id, TaskQuery(limit=1))

for page in (
    files.readOutput(OutputQuery(session=job.session, streams=Stream.OUTPUT_FILE)),
    jobs.readOutput(job.id, JobOutputQuery(streams=Stream.OUTPUT_FILE)).output,
):
    assert {(chunk.path, chunk.rawPath) for chunk in page.chunks} == {("caf\ufffd.txt", b"caf\xe9.txt")}, page
    assert b"".join(chunk.data for chunk in page.chunks) == b"data", page

try:
    create_client(Tokens, JOBS_PATH).listTokens()
except TApplicationException as error:
    assert error.type == TApplicationException.UNKNOWN_METHOD, error
else:
    raise AssertionError("listTokens is not a method of Jobs")
