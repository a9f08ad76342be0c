"""How far and where a job runs. None of it changes any result."""

from dataclasses import dataclass

from chunkwise.errors import InputError, brief
from chunkwise.options import check_each, one_of, option, whole


def _resource(name: str, amount: object) -> object:
    fewest = 1 if name == "cpus_per_worker" else 0
    is_share = isinstance(amount, int | float) and 0 < amount < 1
    if not (is_share or amount in range(fewest, 1025)):
        raise InputError(
            f"`{name}=` must be a whole number, or a share of one, not {brief(amount)}."
        )
    return amount


@dataclass(frozen=True)
class JobOptions:
    max_calls: int | None = option(
        None, "Stop before making more than N model calls; 0 only estimates the cost.", whole(0)
    )
    retry_failed: bool = option(False, "Try again what failed before.")
    executor: str = option(
        "local",
        "Where the work runs: local, or ray for several processes or machines.",
        one_of(("local", "ray")),
    )
    address: str | None = option(None, "A Ray cluster to join; by default a private local one.")
    workers: int | None = option(None, "Ray workers; by default as many as fit.", whole(1, 10_000))
    cpus_per_worker: float | None = option(
        None, "CPUs for each Ray worker; by default 1.", _resource
    )
    gpus_per_worker: float | None = option(
        None, "GPUs for each Ray worker, which may be a fraction.", _resource
    )

    def __post_init__(self) -> None:
        check_each(self)
        of_ray = self.address, self.workers, self.cpus_per_worker, self.gpus_per_worker
        if self.executor == "local" and any(each is not None for each in of_ray):
            raise InputError(
                "An address, workers and their resources are for the ray executor; add "
                '`executor="ray"`.'
            )
