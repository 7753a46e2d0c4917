#!/bin/sh
# Serves a fixed number of requests from nginx, and prints how many seconds they took.
set -e
mkdir -p /tmp/site && cd /tmp/site
cat >nginx.conf <<'CONF'
pid nginx.pid;
events {}
http { access_log off; server { listen 127.0.0.1:8080; return 200 "hello"; } }
CONF
[ -e nginx.pid ] || nginx -p /tmp/site -e stderr -c nginx.conf >/dev/null 2>&1
start=$(date +%s%N)
ab -q -n 4000 -c 8 http://127.0.0.1:8080/ >report
end=$(date +%s%N)
grep -q '^Failed requests: *0$' report
echo "$((end - start))e-9"
