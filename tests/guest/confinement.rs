//! A guest reaches nothing on the host but what it was given.

use std::os::unix::fs::MetadataExt;

use nix::unistd::geteuid;

use crate::support::{Ran, Scratch, VMPROF};

#[test]
fn even_the_raw_shares_lead_nowhere_outside_root_and_rw() {
    let scratch = Scratch::new();
    scratch.sh("mkdir -p root/bin rw outside; echo secret > outside/secret; echo given > root/given
                cp /bin/busybox root/bin; for tool in $(busybox --list); do
                    [ $tool = busybox ] || ln -s busybox root/bin/$tool; done
                for share in root rw; do
                    ln -s ../outside $share/relative; ln -s $PWD/outside $share/absolute; mkfifo $share/fifo
                done");
    let snapshot = || scratch.sh("find root outside -printf '%p %m %s %C@\\n' | sort");
    let before = snapshot();
    // Root in the guest can mount the shares again, without the overlay.
    let script = r#"
        mkdir /raw /shelf; mount -t virtiofs root /raw; mount -t virtiofs rw /shelf
        cat /given /raw/given
        for top in / /raw /shelf/0 "$1/rw"; do
            for way in relative absolute ../outside; do
                cat "$top/$way/secret"; touch "$top/$way/planted"
            done
            echo through the fifo > "$top/fifo" & cat "$top/fifo"
        done 2>/dev/null
        for change in 'touch /raw/new' 'rm /raw/given' 'chmod 777 /raw/given' 'touch /shelf/modules/new' \
            'mknod /shelf/0/device c 1 3' 'ln /shelf/modules/modules.dep /shelf/0/link'; do
            $change 2>/dev/null && echo "allowed: $change"
        done
        cp /bin/busybox /shelf/0/program; chmod 6755 /shelf/0/program
        rm /given; echo done"#;
    let top = scratch.dir().canonicalize().unwrap();
    let command = ["sh", "-c", script, "sh", top.to_str().unwrap()];
    let ran = scratch
        .vmprof(&[&["run", "--root", "root", "--rw", "rw"][..], &command].concat())
        .ok();

    assert_eq!(
        ran.text(),
        format!("given\ngiven\n{}done\n", "through the fifo\n".repeat(4))
    );
    assert_eq!(snapshot(), before);
    assert_eq!(
        scratch.sh("ls rw; stat -c %a rw/program"),
        "absolute\nfifo\nprogram\nrelative\n755\n"
    );
}

#[test]
fn without_root_the_guest_has_the_callers_rights_and_owners_make_sense() {
    const UNPRIVILEGED: u32 = 54321;
    let scratch = Scratch::new();
    scratch.sh("mkdir -m 700 mine; echo private > mine/file; chmod 600 mine/file");
    let mut command = scratch.command(VMPROF);
    if geteuid().is_root() {
        // The build folder and the cache may be where only root can go.
        let cache = images::Cache::open().unwrap();
        cache.kernel(&images::KernelSpec::default(), None).unwrap();
        cache.emulated_host_kernel().unwrap();
        cache.fetch_qemu(false).unwrap();
        std::fs::copy(VMPROF, scratch.path("vmprof")).unwrap();
        scratch.sh(&format!(
            "mkdir cache; cp -a '{0}/kernels' '{0}/qemu' cache; chown -R {UNPRIVILEGED}:{UNPRIVILEGED} mine cache",
            cache.dir().display()
        ));
        let id = UNPRIVILEGED.to_string();
        command = scratch.command("setpriv");
        command.args(["--reuid", &id, "--regid", &id, "--clear-groups", "./vmprof"]);
        command.env("VMPROF_CACHE", scratch.path("cache"));
    }
    let script = r#"
        echo "$(id -un) $USER $HOME"; cat mine/file
        cp /etc/passwd mine/copy; chmod 444 mine/copy; cp mine/copy mine/read-only; cmp /etc/passwd mine/read-only
        stat -c '%U %n' mine mine/copy /etc/passwd
        touch /etc/new 2>/dev/null || echo refused
        vmprof-mark note anyone may; echo to the pipe by name > /dev/stdout"#;
    let ran = Ran::of(command.args([
        "run", "--user", "daemon", "--rw", "mine", "sh", "-ec", script,
    ]))
    .ok();

    let expected = "daemon daemon /usr/sbin\nprivate\ndaemon mine\ndaemon mine/copy\nroot /etc/passwd\n\
                    refused\nto the pipe by name\n";
    assert_eq!(ran.text(), expected);
    let owner = |name| scratch.path(name).metadata().unwrap().uid();
    assert_eq!(owner("mine/copy"), owner("mine/file"));
}
