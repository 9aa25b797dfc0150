"""What a user waits for in a new process: python benchmarks/cold_start.py POSTERIORDB [MODEL ...]

Each way of calling gets an empty PyTensor cache, and then runs again with the cache that it filled.
The engine keeps its cache. `engine.py` times that compile.
"""

import os
import subprocess
import sys
import tempfile
import time

import pymc as pm
from posteriors import MODELS, RUN, silence

import pymc_lowerbound as plb

RUN = RUN | {"cores": 1}
CALLS = {
    "pm.sample": lambda: pm.sample(**RUN),
    "plb.sample": lambda: plb.sample(**RUN),
    "check, sample": lambda: (plb.check(**RUN), plb.sample(**RUN)),
    "sample, repair": lambda: plb.repair(plb.sample(**RUN), **RUN),
}
FAILING = ("schools",)


def run_case(directory, name, call):
    silence()
    with pm.Model():
        MODELS[name](directory)
        start = time.process_time(), os.times()
        CALLS[call]()
    # The compiler's time counts too. Unlike the clock, this leaves out other jobs on the machine.
    print(time.process_time() - start[0] + sum(os.times()[2:4]) - sum(start[1][2:4]))


def main(directory, *names):
    for name in names or ("radon_all", *FAILING):
        plain = None
        omitted = "check, sample" if name in FAILING else "sample, repair"
        for call in (call for call in CALLS if call != omitted):
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, __file__, "--worker", directory, name, call]
                environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
                times = [
                    float(subprocess.check_output(command, env=environment).split()[-1]) for _ in range(2)
                ]
            plain = plain or times
            cells = (f"{cost:5.1f} s, {cost / base:.2f}×" for cost, base in zip(times, plain, strict=True))
            print("{:10} {:15} empty cache {}; filled {}".format(name, call, *cells), flush=True)


if __name__ == "__main__":
    run_case(*sys.argv[2:]) if sys.argv[1] == "--worker" else main(*sys.argv[1:])
