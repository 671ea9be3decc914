"""Calculations as FireWorks workflows: the queue, its workers, and the one way in for results."""

from dft.workflows.job import Job
from dft.workflows.local import local_workers
from dft.workflows.queue import Queue

__all__ = ["Job", "Queue", "local_workers"]
