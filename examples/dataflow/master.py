"""An application master modelled on Dryad: it runs each vertex of a graph once its inputs exist.

Vertices exchange files through the manager, so the nodes need no shared file system.
"""

import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from cluster import containers, read_output_files, upload_file
from corona_api.ttypes import AllocateRequest, ApplicationState, Ask, Refusal, RefusalCode, SessionSpec, StartRequest
from corona_common.ttypes import ExitReason, File, LaunchSpec, Resources
from graph import RESULT_PATH, Vertex, build_word_count_graph

MAX_FAILURES = 3
MAX_PARTITIONS = 16
VERTEX_SIZE = Resources(cpus=1, memoryMB=256)


class VertexFailedError(Exception):
    """A vertex failed MAX_FAILURES times."""


class Master:
    def __init__(self, session: str, graph: list[Vertex], initial_paths: list[str]) -> None:
        self.session = session
        self.graph = graph
        self.digests = {path: upload_file(Path(path).read_bytes()) for path in initial_paths}  # SHA-256 by path
        self.pending_vertices = list(graph)
        self.vertices_by_ask_id: list[Vertex] = []
        self.running_by_grant_id: dict[int, Vertex] = {}
        self.failure_counts: Counter[str] = Counter()
        self.completed_count = 0

    def run_graph(self, stale_grant_ids: list[int]) -> None:
        request = AllocateRequest(session=self.session, responseId=0, releases=stale_grant_ids)
        while self.completed_count < len(self.graph):
            request.asks = self.create_asks_for_ready_vertices()
            request.progress = self.completed_count / len(self.graph)
            response = containers.allocate(request)
            request = AllocateRequest(session=self.session, responseId=response.responseId)
            for grant in response.grants:
                self.start_vertex(grant.id, self.vertices_by_ask_id[grant.ask])
            for container in response.ended:
                if container.grant in self.running_by_grant_id:
                    self.handle_container_exit(self.running_by_grant_id.pop(container.grant), container)

    def create_asks_for_ready_vertices(self) -> list[Any]:
        ready_vertices = [vertex for vertex in self.pending_vertices if self.digests.keys() >= set(vertex.inputs)]
        self.pending_vertices = [vertex for vertex in self.pending_vertices if vertex not in ready_vertices]
        first_ask_id = len(self.vertices_by_ask_id)
        self.vertices_by_ask_id += ready_vertices
        return [Ask(id=ask_id, size=VERTEX_SIZE) for ask_id in range(first_ask_id, len(self.vertices_by_ask_id))]

    def start_vertex(self, grant_id: int, vertex: Vertex) -> None:
        launch = LaunchSpec(
            argv=[sys.executable, "vertex.py", vertex.program, *vertex.inputs, "--", *vertex.outputs],
            env=["DATAFLOW_PAUSE=" + os.environ["DATAFLOW_PAUSE"]],
            files=[File(path=path, sha256=self.digests[path]) for path in ["vertex.py", *vertex.inputs]],
            outputs=vertex.outputs,
        )
        request = StartRequest(session=self.session, grant=grant_id, label=vertex.name, launch=launch)
        try:
            containers.startContainer(request)
            self.running_by_grant_id[grant_id] = vertex
        except Refusal as error:
            if error.code != RefusalCode.GRANT_GONE:
                raise
            self.pending_vertices.append(vertex)

    def handle_container_exit(self, vertex: Vertex, container: Any) -> None:
        status = container.exitStatus
        if status.reason == ExitReason.EXITED and status.code == 0:
            outputs = read_output_files(self.session, container.name)
            if outputs.keys() == set(vertex.outputs):
                self.digests.update({path: upload_file(content) for path, content in outputs.items()})
                if RESULT_PATH in outputs:
                    Path(RESULT_PATH).write_bytes(outputs[RESULT_PATH])
                self.completed_count += 1
                return
        diagnostics = f"{container.name} has missing outputs (exit code {status.code}) {status.diagnostics}"
        print("rerunning:", diagnostics, flush=True)
        if status.reason not in (ExitReason.PREEMPTED, ExitReason.LOST):
            self.failure_counts[vertex.name] += 1
        if self.failure_counts[vertex.name] == MAX_FAILURES:
            raise VertexFailedError(diagnostics)
        self.pending_vertices.append(vertex)


def main(input_paths: list[str]) -> None:
    registration = containers.registerSession(SessionSpec())
    cpu_count = sum(node.capacity.cpus for node in containers.listNodes() if node.usable)
    graph = build_word_count_graph(input_paths, partition_count=max(1, min(cpu_count - 1, MAX_PARTITIONS)))
    master = Master(registration.session, graph, ["vertex.py", *input_paths])
    try:
        # The previous attempt's state was in memory only, so release the containers that it started.
        master.run_graph(stale_grant_ids=[container.grant for container in registration.survivors])
    except VertexFailedError as error:
        containers.finishSession(master.session, ApplicationState.FAILED, str(error))
    else:
        summary = f"{len(graph)} vertices, {len(master.vertices_by_ask_id) - len(graph)} retries"
        containers.finishSession(master.session, ApplicationState.SUCCEEDED, summary)


if __name__ == "__main__":
    main(sys.argv[1:])
