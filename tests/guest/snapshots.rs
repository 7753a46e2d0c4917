//! Starts from a snapshot: what each run gets afresh, and how snapshots are kept.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use crate::support::{Ran, Scratch, VMPROF};

/// The last three lines must differ on every run.
const FACTS: &str = r#"
    date +%s
    echo $(id -un) $SECRET $(cat note /disk/note; cat /sys/block/vda/size)
    echo kept >"$0/file"; cat /var/tmp/left-behind 2>/dev/null; echo >/var/tmp/left-behind
    od -An -N16 -tx1 /dev/urandom; cat /proc/sys/kernel/random/boot_id
    grep -E 'stack|libc' /proc/self/maps | cut -d- -f1 | xargs"#;

fn snapshots_in(cache: &Path) -> Vec<PathBuf> {
    let folder = cache.join(format!("snapshots-{}", nix::unistd::geteuid()));
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// Runs a job all of whose parts are named after `user`, and returns its lines of chance.
fn run_job(scratch: &Scratch, mut vmprof: Command, user: &str, disk_mib: u32) -> (Ran, String) {
    scratch.sh(&format!(
        "mkdir -m 777 {user} {user}.disk; echo file-of-{user} >note; echo disk-of-{user} >{user}.disk/note
        mkfs.ext4 -q -d {user}.disk {user}.img {disk_mib}M"
    ));
    let disk = format!("{user}.img,mount=/disk");
    vmprof.args(["--user", user, "--rw", user, "--disk", &disk]);
    vmprof.args(["sh", "-c", FACTS, user]);
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let started = now();
    let ran = Ran::of(vmprof.env("SECRET", format!("secret-of-{user}"))).ok();

    let text = ran.text();
    let [date, facts, chance] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        panic!("{text}")
    };
    assert!((started..=now()).contains(&date.parse().unwrap()), "{date}");
    let sectors = disk_mib << 11;
    let expected = format!("{user} secret-of-{user} file-of-{user} disk-of-{user} {sectors}");
    assert_eq!((facts, chance.lines().count()), (&*expected, 3), "{text}");
    assert_eq!(scratch.sh(&format!("cat {user}/file")), "kept\n");
    (ran, chance.into())
}

#[test]
fn each_run_from_a_snapshot_has_its_own_job_and_a_damaged_one_is_rebuilt() {
    let scratch = Scratch::new();
    let cache = scratch.own_cache(true);
    let vmprof = |arguments: &str| {
        let mut vmprof = scratch.command(VMPROF);
        vmprof
            .args(arguments.split(' '))
            .env("VMPROF_CACHE", &cache);
        vmprof
    };
    let job = |user, disk_mib| run_job(&scratch, vmprof("run --host emulated"), user, disk_mib);
    let the_snapshot = || {
        let [path] = &snapshots_in(&cache)[..] else {
            panic!("{:?}", snapshots_in(&cache))
        };
        (path.clone(), path.metadata().unwrap().ino())
    };

    job("daemon", 4);
    let (path, inode) = the_snapshot();
    let mut grep = scratch.command("grep");
    grep.args([
        "-a",
        "-c",
        "-F",
        "-e",
        "-of-daemon",
        "-e",
        "left-behind",
        "-e",
    ]);
    let found = Ran::of(grep.arg(scratch.dir()).arg(&path));
    assert_eq!(found.text(), "0\n", "the snapshot holds parts of the job");

    // One that is killed, or runs at the same time, does the snapshot no harm.
    let mut other = vmprof("run --host emulated --disk daemon.img sleep 1000");
    let mut other = other.stdout(Stdio::null()).spawn().unwrap();
    let (first, first_chance) = job("bin", 6);
    other.kill().unwrap();
    other.wait().unwrap();
    let (second, second_chance) = job("root", 8);
    assert_eq!(first.stderr + &second.stderr, "");
    assert_eq!(the_snapshot().1, inode);
    for (one, other) in first_chance.lines().zip(second_chance.lines()) {
        assert_ne!(one, other);
    }

    let file = File::options().write(true).open(&path).unwrap();
    file.write_all_at(b"damage", 20 << 20).unwrap();
    let (ran, _) = job("sys", 4);
    assert_eq!(
        ran.stderr,
        "vmprof: the snapshot is damaged; making a new one\n"
    );
    assert_ne!(the_snapshot().1, inode);

    let list = || Ran::of(&mut vmprof("image list")).ok().text();
    let description = "1 vCPU, 1024M, 1 disk, instruction clock\n";
    assert!(list().ends_with(description), "{}", list());
    Ran::of(&mut vmprof("image clear --snapshots")).ok();
    assert!(snapshots_in(&cache).is_empty());
    assert!(list().contains("QEMU") && !list().contains("SNAPSHOT"));
}
