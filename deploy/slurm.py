"""Hold a TLS cluster of Slurm jobs open until Ctrl-C. Needs the ``slurm`` extra.

The scheduler runs here. The compute nodes must see this Python and the certificates at the same
paths. Other job settings come from Dask's configuration, under ``jobqueue.slurm``.
"""

import argparse
import signal
from contextlib import suppress

from dask_jobqueue import SLURMCluster

from dlms_dist.deployment import openssl
from dlms_dist.deployment.serve import SCHEDULER_OPTIONS
from dlms_dist.deployment.tls import security


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tls", required=True, help="the folder that `dlms certificates` made")
    parser.add_argument("--interface", required=True, help="the nodes' network, such as ib0")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--cores", type=int, default=8, help="for each job, a worker on each")
    parser.add_argument("--memory", default="16GB", help="for each job")
    parser.add_argument("--walltime", default="02:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    options = vars(parser.parse_args())
    jobs, tls = options.pop("jobs"), options.pop("tls")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the jobs are cancelled
    openssl.dask_setup()
    with (
        SLURMCluster(
            **options,
            processes=options["cores"],
            security=security(tls),
            protocol="tls://",
            scheduler_options={"dashboard_address": "127.0.0.1:8787", **SCHEDULER_OPTIONS},
            worker_extra_args=[
                *("--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
                *("--preload", openssl.__name__, "--preload-nanny", openssl.__name__),
            ],
        ) as cluster,
        suppress(KeyboardInterrupt),
    ):
        cluster.scale(jobs=jobs)
        print(f"--scheduler {cluster.scheduler_address} --tls {tls}", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
