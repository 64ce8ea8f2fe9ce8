import gc
import os

os.environ["MPLBACKEND"] = "Agg"
# The tests run a process on each core, so further threads of BLAS would only wait for each other.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


def pytest_collection_finish():
    gc.freeze()  # Every later collection would otherwise walk through thousands of tests.
