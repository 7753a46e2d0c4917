//! The network with real servers and clients, a gigabyte, other guests, and this machine's own KVM.

use std::path::Path;

use crate::support::nested::NestedMachine;
use crate::support::peer::{Background, Peer, with_only_loopback};
use crate::support::{Scratch, VMPROF};

const GIB: u64 = 1 << 30;

fn with_peer() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("peer.c", "peer", &["-static"]);
    scratch
}

#[test]
fn a_gigabyte_arrives_intact_each_way_whichever_side_connects() {
    with_only_loopback(|| {
        let scratch = with_peer();
        let mut guest = Background::vmprof(&scratch, "run --net --publish 7:7 ./peer 7", &[]);
        guest.wait_for("listening");
        let before = guest.peak_bytes();
        for peer in [Peer::Published(7), Peer::dialling(7)] {
            peer.upload(GIB, 0);
            peer.download(GIB, 0);
        }
        assert!(guest.peak_bytes() - before < 8 << 20);
    });
}

/// Starts nginx, Redis and PostgreSQL, each on 127.0.0.1 alone, and keeps them running.
const SERVERS: &str = r#"
    PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1):$PATH
    as_owner="setpriv --reuid postgres --regid postgres --clear-groups"
    trap 'kill $(cat nginx.pid) $redis $postgres; wait' EXIT; trap exit TERM
    nginx -p . -c nginx.conf
    redis-server --bind 127.0.0.1 --protected-mode no --save '' >/dev/null & redis=$!
    $as_owner postgres -D cluster -k '' 2>/dev/null & postgres=$!
    until pg_isready -qh 127.0.0.1; do sleep 1; done
    echo serving; wait"#;

/// Prints one line for each server of `$1`.
const CLIENTS: &str = r#"
    ab -q -c 20 -n 1000 http://$1:8080/ | awk '/^(Complete|Failed) requests/ { printf "%s ", $3 } END { print "" }'
    redis-benchmark -h $1 -c 1000 -n 5000 incr counter >/dev/null; redis-cli -h $1 getdel counter
    seq 50000 | psql -h $1 -U postgres -qtAc 'CREATE TEMP TABLE t (n int)' -c 'COPY t FROM STDIN' -c 'TABLE t' | md5sum"#;

#[test]
fn real_clients_reach_real_servers_in_the_guest_and_the_reverse() {
    with_only_loopback(|| {
        let scratch = Scratch::new();
        std::fs::copy(
            crate::support::workload("nginx.conf"),
            scratch.path("nginx.conf"),
        )
        .unwrap();
        scratch.write("clients.sh", format!("ulimit -n 4096{CLIENTS}"));
        scratch.sh("install -d -o postgres cluster
            setpriv --reuid postgres --regid postgres --clear-groups \
                $(ls /usr/lib/postgresql/*/bin/initdb | tail -1) --no-sync --auth=trust cluster
            echo host all all 10.0.2.2/32 trust >> cluster/pg_hba.conf");
        let expected = format!("1000 0 \n5000\n{}", scratch.sh("seq 50000 | md5sum"));

        let options = "run --publish 8080:8080 --publish 6379:6379 --publish 5432:5432 sh -ec";
        let mut guest = Background::vmprof(&scratch, options, &[SERVERS]);
        guest.wait_for("serving");
        assert_eq!(scratch.sh("sh -e clients.sh 127.0.0.1"), expected);
        drop(guest);

        let mut shell = scratch.command("sh");
        let mut servers = Background::start(&scratch, "servers", shell.args(["-ec", SERVERS]));
        servers.wait_for("serving");
        let ran = scratch.vmprof(&[
            "run",
            "--net",
            "sh",
            "-e",
            "clients.sh",
            "host.vmprof.internal",
        ]);
        scratch.sh(&format!("kill {}", servers.child.id()));
        servers.finish();
        assert_eq!(ran.ok().text(), expected);
    });
}

#[test]
fn the_network_works_on_each_kernel_and_clock_and_beside_all_sixteen_disks() {
    let scratch = with_peer();
    scratch.sh("for n in $(seq 16); do echo disk $n > $n.img; truncate -s 1M $n.img; done");
    let disks: String = (1..=16).map(|it| format!(" --disk {it}.img")).collect();
    let script = "for disk in /dev/vd?; do head -n 1 $disk; done 2>/dev/null | sort -u | wc -l; exec ./peer 7";
    for (options, count) in [
        (format!("--cold{disks}"), 16),
        (format!("--vcpus 2{disks}"), 16),
        ("--vcpus 2 --clock wall".into(), 0),
        ("--kernel 5.10".into(), 0),
        ("--kernel 6.1 --kaslr".into(), 0),
        ("--simulate".into(), 0),
    ] {
        let options = format!("record --publish 0:7 {options} sh -c");
        let mut guest = Background::vmprof(&scratch, &options, &[script]);
        guest.wait_for("listening");
        let peer = Peer::Published(guest.port_for("7"));
        peer.upload(16 << 20, 0);
        peer.download(16 << 20, 0);
        peer.ask("exit 0");
        assert_eq!(
            guest.finish().ok().text(),
            format!("{count}\nlistening\n"),
            "{options}"
        );
    }
}

#[test]
fn a_guest_with_its_own_init_gets_its_address_by_dhcp() {
    with_only_loopback(|| {
        let scratch = with_peer();
        scratch.sh("mkdir -p root/bin; cp /bin/busybox peer root/bin; cd root");
        scratch.write(
            "root/init",
            "#!/bin/busybox sh
            case $1 in
            bound) echo lease $ip/$mask $router $dns; exec busybox ip addr add $ip/$mask dev eth0 ;;
            ?*) exit ;;
            esac
            busybox ip link set eth0 up; busybox udhcpc -qs /init; peer 7; busybox poweroff -f",
        );
        scratch.sh("cd root; chmod +x init; find . | cpio -o -H newc --quiet > ../initrd");
        let options = "run --no-agent --initrd initrd --net --publish 7:7";
        let mut guest = Background::vmprof(&scratch, options, &[]);
        guest.wait_for("lease 10.0.2.15/24 10.0.2.2 10.0.2.3");
        guest.wait_for("listening");
        Peer::dialling(7).upload(1 << 20, 0);
    });
}

#[test]
fn past_the_limit_on_connections_a_client_waits_its_turn() {
    use std::io::{Read, Write};
    let scratch = with_peer();
    let mut guest = Background::vmprof(&scratch, "run --publish 0:7 ./peer 7", &[]);
    guest.wait_for("listening");
    let peer = Peer::Published(guest.port_for("7"));
    let mut streams: Vec<_> = (0..=4096).map(|_| peer.ask("echo")).collect();
    guest.wait_for("the guest has 4096 connections");
    let mut last = streams.pop().unwrap();
    streams.pop();
    last.write_all(b"!").unwrap();
    last.read_exact(&mut [0]).unwrap();
}

#[test]
fn with_hardware_kvm_the_network_works_and_a_forbidden_call_ends_the_run_by_its_name() {
    let scratch = with_peer();
    scratch.compile("inject.c", "inject", &["-static"]);
    scratch.compile("split.c", "split", &["-static"]);
    let mut machine = NestedMachine::new(&scratch);
    machine.add_vmprof(Path::new(VMPROF));
    for program in ["inject", "split"] {
        machine.add(&scratch.path(program), &format!("/bin/{program}"));
    }
    let printed = machine.run(&format!(
        "ip link set lo up
        mkdir www; head -c 4000000 /dev/urandom > www/file; truncate -s 1M disk
        httpd -p 127.0.0.1:81 -h www
        script='split 0.05 0.1; cat /dev/vda >/dev/null
            wget -qO www/copy http://host.vmprof.internal:81/file; httpd -h www; echo serving; sleep 1000'
        {} -U --wall -F 99 --disk disk --net --publish 8080:80 sh -ec \"$script\" >out 2>&1 &
        until grep -qs serving out; do kill -0 $! || {{ cat out; exit 1; }}; sleep 1; done
        wget -qO- http://127.0.0.1:8080/copy | cmp - www/file && echo intact
        inject $(pidof vmprof-engine) {} /made >/dev/null
        wait $! || echo status $?
        [ -e /made ] || echo not made
        cat out; vmprof export --format folded | grep -m 1 -o ';main;half;leaf '",
        NestedMachine::RECORD,
        libc::SYS_mkdir,
    ));
    for line in [
        "intact\nstatus 125\nnot made\n",
        "vmprof: the engine was stopped at the system call mkdir, which its sandbox forbids",
        ";main;half;leaf ",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
}
