"""Queries as annotation files give them."""

import dataclasses
from collections.abc import Iterable, Mapping

from vmrjax.ops.queries import Query
from vmrjax.ops.spans import Span, clip_span


@dataclasses.dataclass(frozen=True)
class AnnotationFile:
    name: str
    format: str
    queries: list[Query]
    # Which column or key gave each field, where the format leaves that open.
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # The benchmark's own way of scoring.
    protocol: str = "standard"
    digest: str = ""
    # What the file holds that is no query, by kind.
    left_out: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def without(self, left_out: Mapping[str, int]) -> "AnnotationFile":
        return dataclasses.replace(self, left_out={kind: count for kind, count in left_out.items() if count})

    def with_default_split(self, split: str | None) -> "AnnotationFile":
        """Returns the file with this split given to every query that has none."""
        queries = [dataclasses.replace(query, split=query.split or split) for query in self.queries]
        return dataclasses.replace(self, queries=queries)


def clipped_spans(query: Query) -> tuple[Span, ...]:
    """Returns the query's spans clipped to its video, without those that are then empty."""
    inside = (clip_span(span, query.duration or float("inf")) for span in query.spans)
    return tuple(span for span in inside if span[0] < span[1])


def clip_queries(queries: Iterable[Query]) -> tuple[list[Query], int, int]:
    """Returns the queries clipped to their videos, how many were clipped, and how many were dropped as empty."""
    kept, clipped, dropped = [], 0, 0
    for query in queries:
        spans = clipped_spans(query)
        if not spans:
            dropped += 1
        elif spans == query.spans:
            kept.append(query)
        else:
            kept.append(dataclasses.replace(query, spans=spans))
            clipped += 1
    return kept, clipped, dropped
