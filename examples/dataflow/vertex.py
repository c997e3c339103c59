"""The programs that run on the graph's vertices: vertex.py PROGRAM INPUT... -- OUTPUT..."""

import heapq
import os
import re
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator

WordCount = tuple[str, int]


def read_counts(path: str) -> Iterator[WordCount]:
    with open(path, encoding="utf-8") as lines:
        for line in lines:
            word, frequency = line.split()
            yield word, int(frequency)


def write_counts(path: str, counts: Iterable[WordCount]) -> None:
    with open(path, "w", encoding="utf-8") as output_file:
        output_file.writelines(f"{word} {frequency}\n" for word, frequency in counts)


def get_rank_key(entry: WordCount) -> tuple[int, str]:
    return -entry[1], entry[0]


def count_words(inputs: list[str], outputs: list[str]) -> None:
    with open(inputs[0], encoding="utf-8", errors="replace") as lines:
        counts = Counter(word for line in lines for word in re.findall(r"\w+", line.lower()))
    partitions: list[list[WordCount]] = [[] for _ in outputs]
    for word, frequency in counts.items():
        partitions[zlib.crc32(word.encode()) % len(outputs)].append((word, frequency))
    for path, partition in zip(outputs, partitions, strict=True):
        write_counts(path, partition)


def merge_counts(inputs: list[str], outputs: list[str]) -> None:
    total_counts: Counter[str] = Counter()
    for path in inputs:
        total_counts.update(dict(read_counts(path)))
    write_counts(outputs[0], sorted(total_counts.items(), key=get_rank_key))


def rank_words(inputs: list[str], outputs: list[str]) -> None:
    write_counts(outputs[0], heapq.merge(*map(read_counts, inputs), key=get_rank_key))


if __name__ == "__main__":
    print("pid", os.getpid(), "on", os.environ["CORONA_NODE"], flush=True)
    time.sleep(float(os.environ["DATAFLOW_PAUSE"]))
    separator_index = sys.argv.index("--")
    programs = {"count": count_words, "merge": merge_counts, "rank": rank_words}
    programs[sys.argv[1]](sys.argv[2:separator_index], sys.argv[separator_index + 1 :])
