"""Sending a graph that carries data to a ``distributed`` cluster.

Pairs and broadcast matrices travel in the graph on purpose: scattered data would die with its
worker, while the scheduler can send a task again.
"""

import warnings
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from dask.task_spec import DataNode, Task
lazy import distributed

type Graph = dict[Any, Any]

_sending = ContextVar("sending", default=False)


def send(client: distributed.Client, graph: Graph, keys: list[Any]) -> list[distributed.Future]:
    """Submit ``graph``, and return the futures of ``keys``."""
    graph = graph | {
        key: Task(key, _Parcel.open, DataNode("parcel", _Parcel(node)))
        for key, node in graph.items()
        if isinstance(node, Task) and not node.dependencies
    }
    warnings.filterwarnings("ignore", "Sending large graph", _WarningWhileSending)
    with _sending.set(True):
        return client.get(graph, keys, sync=False)


def renamed(graph: Graph, keys: list[Any]) -> tuple[Graph, list[Any]]:
    """The same work, and ``keys``, under names that the scheduler will take for new tasks."""
    new = {key: (f"{key[0]}0", *key[1:]) if isinstance(key, tuple) else f"{key}0" for key in graph}
    nodes = {new[key]: node.substitute(new, key=new[key]) for key, node in graph.items()}
    return nodes, [new[key] for key in keys]


@dataclass
class _Parcel:
    """A task that lets go of its arguments once it has run.

    A worker keeps a task's arguments, unmeasured and unspillable, for as long as it holds anything
    derived from the result: for a broadcast, one d x k matrix a round.
    """

    task: Any

    def open(self) -> Any:
        result = self.task()
        # A worker in the scheduler's process has no copy of its own, and the scheduler needs it.
        if not distributed.get_worker().scheduler.address.startswith("inproc://"):
            self.task = None
        return result


class _WhileSending(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _sending.get()


class _WarningWhileSending(Warning, metaclass=_WhileSending):
    """A category that matches only inside ``send``, and only in the thread that called it.

    Dask's settings and ``warnings.catch_warnings`` would also silence the caller's other threads.
    """
