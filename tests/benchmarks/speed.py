"""Time the public calls beside their peers, on the same input, and check that the answers agree.

Run ``python tests/benchmarks/speed.py [--sizes 0.5 1 2] [JOB ...]`` on an idle machine.
`vignettes/speed.md` says what to install.

Each file ``jobs_*.py`` beside this one has a list `JOBS`. A job is a function of a random
generator and a size, which is 1 for the usual input. It returns our call, and a list of peers:

    (name, the ratio that is the goal, run, gap, the largest gap allowed)

``run()`` returns the peer's seconds and its answer, as the functions of `peers.py` do.
``gap(ours, theirs)`` compares the answers, and is None if they are not comparable. A peer in R is
an entry of `jobs` in `peers.R`, or in a file ``jobs_*.R``, which `peers.R` reads.
"""

import argparse
from importlib import import_module
from pathlib import Path

import numpy as np
from peers import best_time

JOBS = {
    job.__name__: job
    for path in sorted(Path(__file__).parent.glob("jobs_*.py"))
    for job in import_module(path.stem).JOBS
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--sizes", nargs="+", type=float, default=[0.5, 1, 2])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Job | Size | Ours, ms | Peer | Peer, ms | Ratio | Goal | Gap |\n" + "|---" * 8 + "|")
    agreed = True
    for name in options.jobs:
        for size in options.sizes:
            ours, peers = JOBS[name](np.random.default_rng(options.seed), size)
            seconds, answer = best_time(ours)
            for peer, goal, run, measure, most in peers:
                peer_seconds, theirs = run()
                ratio, gap = peer_seconds / seconds, measure and measure(answer, theirs)
                agreed &= measure is None or bool(gap <= most)
                cells = [
                    name,
                    f"{size:g}",
                    f"{1e3 * seconds:.1f}",
                    peer,
                    f"{1e3 * peer_seconds:.0f}",
                    f"{ratio:.1f}",
                ]
                cells += [
                    f"{goal}" + ", missed" * int(ratio < goal),
                    "" if gap is None else f"{gap:.0e}",
                ]
                print("|", " | ".join(cells), "|", flush=True)
    if not agreed:
        raise SystemExit("Some answers disagree with their peer's.")


if __name__ == "__main__":
    main()
