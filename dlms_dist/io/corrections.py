"""A corrected ``clusters.csv`` that has both clusters and their labels.

A row whose label is not its cluster's was corrected in one of the two columns, and the table does
not show which. It counts as moved if an earlier result had it in another cluster, or if the user
says to go by cluster. Otherwise it is refused.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from dlms_dist.io.tables import Table

#: A number, a label that was typed in its place, or None for no cluster.
type Cluster = int | str | None

_ASK = "Say which column holds the corrections: --column cluster or --column label"


class Placed(NamedTuple):
    """A row of the table."""

    line: int
    item: int
    cluster: Cluster
    label: str | None


def cluster_labels(
    table: Table, rows: list[Placed], earlier: Mapping[int, int], *, by_cluster: bool
) -> dict[Cluster, str | None]:
    """The label that each cluster gives to its items. One that has none is named by its number."""
    moved = {row.item for row in rows if earlier and row.cluster != earlier.get(row.item)}
    votes = Counter((row.cluster, row.label) for row in rows if row.item not in moved)
    labels: dict[Cluster, str | None] = {None: None}
    labels |= {row.cluster: row.cluster for row in rows if isinstance(row.cluster, str)}
    for (cluster, label), _ in votes.most_common():
        labels.setdefault(cluster, label)
    for row in rows:
        if row.item in moved and row.label in (None, labels.get(earlier.get(row.item), row.label)):
            continue  # it still bears the label of the cluster that it left
        label = labels.setdefault(row.cluster, row.label)
        if row.label != label and not (by_cluster or isinstance(row.cluster, str)):
            raise table.error(
                row.line,
                f"the label is {row.label or ''!r}, but its cluster's is {label or ''!r}. {_ASK}",
            )
    owners: dict[str, Cluster] = {}
    for cluster, label in labels.items():  # the largest first
        if isinstance(cluster, int) and label and owners.setdefault(label, cluster) != cluster:
            if not by_cluster:
                raise ValueError(
                    f"{table.name}: clusters {owners[label]} and {cluster} both have the label "
                    f"{label!r}. {_ASK}"
                )
            labels[cluster] = None
    for cluster in {row.cluster for row in rows} - {None}:
        if not labels.get(cluster):
            label = f"cluster {cluster}"
            while label in owners:  # from a round that numbered its clusters otherwise
                label += "*"
            labels[cluster] = label
    return labels
