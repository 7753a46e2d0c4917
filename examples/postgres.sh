#!/bin/sh
# Runs in the guest: PostgreSQL under pgbench, sampled only once it is warm. See docs/postgres.md.
# Usage: postgres.sh [TRANSACTIONS [CLIENTS]]
set -eu
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$PATH
export PGDATA=/data/cluster PGHOST=/tmp PGDATABASE=postgres LC_ALL=C

[ -d $PGDATA ] || initdb --no-sync --auth=trust >/dev/null
# With few buffers the executor has to write pages out itself, as it does on a large database.
pg_ctl start --silent --timeout=600 --log=/tmp/server.log \
    -o '-k /tmp -c shared_buffers=1MB -c bgwriter_lru_maxpages=0'
psql -qc 'TABLE pgbench_branches' >/dev/null 2>&1 || pgbench --initialize --quiet
pgbench --no-vacuum --transactions=20 >/dev/null

vmprof-mark resume
pgbench --no-vacuum --transactions="${1:-2000}" --client="${2:-1}"
vmprof-mark pause
pg_ctl stop --silent --timeout=600
