"""How far and where a job runs. None of it changes any result."""

from dataclasses import dataclass

from chunkwise.errors import InputError, brief
from chunkwise.options import Check, check_each, one_of, option, whole


def _resource(least: int) -> Check:
    def check(name: str, amount: object) -> object:
        is_share = isinstance(amount, int | float) and 0 < amount < 1
        if not (is_share or amount in range(least, 1025)):
            raise InputError(
                f"{name} must be a whole number, or a share of one, not {brief(amount)}."
            )
        return amount

    return check


@dataclass(frozen=True)
class JobOptions:
    max_calls: int | None = option(
        None, "Stop before what might pass so many model calls; 0 only estimates.", whole(0)
    )
    retry_failed: bool = option(False, "Try again what failed before.")
    executor: str = option("local", "local or ray.", one_of(("local", "ray")))
    address: str | None = option(
        None, "A Ray cluster to join; by default a private local one is started.", metavar="HOST"
    )
    workers: int | None = option(None, "Ray workers; by default as many as fit.", whole(1, 10_000))
    cpus_per_worker: float | None = option(None, "By default 1.", _resource(1))
    gpus_per_worker: float | None = option(
        None, "May be a share; by default 1 for a Hugging Face model if Ray has any.", _resource(0)
    )

    def __post_init__(self) -> None:
        check_each(self)
        of_ray = self.address, self.workers, self.cpus_per_worker, self.gpus_per_worker
        if self.executor == "local" and any(each is not None for each in of_ray):
            raise InputError("An address, workers and their resources are for the ray executor.")
