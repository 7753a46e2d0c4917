"""Makes each benchmark a region under vmprof."""

pytest_plugins = ["vmprof_marks.pytest_plugin"]
