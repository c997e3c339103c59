"""Describes a word count as a graph of programs connected by files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Vertex:
    """Runs `vertex.py PROGRAM` once its inputs exist."""

    name: str
    program: str
    inputs: list[str]
    outputs: list[str]


RESULT_PATH = "words.txt"


def build_word_count_graph(input_paths: list[str], partition_count: int) -> list[Vertex]:
    """Returns one count vertex per input path, one merge vertex per hash partition, and a final rank vertex."""
    partitions = range(partition_count)
    count_vertices = [
        Vertex(f"count-{index}", "count", [path], [f"counts-{index}-{partition}" for partition in partitions])
        for index, path in enumerate(input_paths)
    ]
    merge_vertices = [
        Vertex(f"merge-{index}", "merge", [vertex.outputs[index] for vertex in count_vertices], [f"merged-{index}"])
        for index in partitions
    ]
    rank_vertex = Vertex("rank", "rank", [vertex.outputs[0] for vertex in merge_vertices], [RESULT_PATH])
    return [*count_vertices, *merge_vertices, rank_vertex]
