"""Makes the marks that test_libraries.py expects of every language."""

import sys

from vmprof_marks import Scope, begin, end, region, skipped

with region("outer", 2**64 - 1):
    begin(sys.argv[1], Scope.PROCESS)
    with skipped(), region("thread", scope=Scope.THREAD):
        pass
    end(sys.argv[1], 10, Scope.PROCESS)
