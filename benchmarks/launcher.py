"""Runs `launcher.py REPORT COMMAND...`, and writes its seconds and peak bytes to REPORT.

Linux counts a parent's peak memory towards its child's, so the parent has to be small.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    with open(sys.argv[1], "w", encoding="utf-8") as report:
        print(time.perf_counter() - start, usage.ru_maxrss * 1024, file=report)
    sys.exit(os.waitstatus_to_exitcode(status))
