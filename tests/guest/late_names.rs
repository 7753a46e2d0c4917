//! Names that arrive after a recording: from a folder, and from debuginfod servers on the loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::names::built;
use crate::support::{Ran, Scratch, VMPROF, wait_until};

const NAMED: &str = ";main;outer;hot";

/// Debian's server, for the files in `served`.
struct Debuginfod {
    process: Child,
    url: String,
}

impl Debuginfod {
    fn start(scratch: &Scratch) -> Self {
        let address = listener().local_addr().unwrap();
        let mut command = scratch.command("debuginfod");
        command.args([
            "-F",
            "-d",
            ":memory:",
            "-p",
            &address.port().to_string(),
            "served",
        ]);
        let process = command.env_remove("DEBUGINFOD_URLS").stderr(Stdio::null());
        let server = Self {
            process: process.stdout(Stdio::null()).spawn().unwrap(),
            url: format!("http://{address}"),
        };
        let id = scratch.sh("readelf -n app | sed -n 's/.*Build ID: //p'");
        wait_until("debuginfod has found the program", || {
            let mut status = [0; 12];
            let answer = TcpStream::connect(address).and_then(|mut stream| {
                write!(
                    stream,
                    "GET /buildid/{}/debuginfo HTTP/1.0\r\n\r\n",
                    id.trim()
                )?;
                stream.read_exact(&mut status)
            });
            answer.is_ok() && status.ends_with(b"200")
        });
        server
    }
}

impl Drop for Debuginfod {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

fn url_of(listener: &TcpListener) -> String {
    format!("http://{}", listener.local_addr().unwrap())
}

/// Claims `length` bytes, sends `body`, and then keeps silent.
fn answering(length: usize, body: Vec<u8>) -> String {
    let listener = listener();
    let url = url_of(&listener);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let head =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            let _ = stream.read(&mut [0]);
        }
    });
    url
}

fn asking(scratch: &Scratch, urls: &str, cache: &str, arguments: &[&str]) -> Ran {
    let mut command = scratch.command(VMPROF);
    command
        .env("DEBUGINFOD_URLS", urls)
        .env("DEBUGINFOD_TIMEOUT", "2");
    Ran::of(
        command
            .env("DEBUGINFOD_CACHE_PATH", scratch.path(cache))
            .args(arguments),
    )
    .ok()
}

#[test]
fn a_stripped_program_is_named_later() {
    let scratch = built(
        "mkdir served; cp hot.c hot.txt
         gcc -O2 -g -DROUNDS=20000000 -x c $PWD/hot.txt -o served/app; strip served/app -o app
         gcc -O1 -g hot.c -o wrong",
    );
    scratch.record_densely(&["-U", "--", "./app"]);
    let report = scratch.vmprof(&["report"]).ok().text();
    assert!(
        report.contains("of the profile is in code with no name"),
        "{report}"
    );
    assert!(report.contains("/app: put an unstripped copy"), "{report}");
    from_a_folder(&scratch);
    from_servers(&scratch);
}

fn from_a_folder(scratch: &Scratch) {
    let data = "vmprof.data";
    for command in [
        &["report"][..],
        &["annotate", "hot"],
        &["export", "--format", "svg"],
        &["diff", data, data, "--format", "json"],
    ] {
        let text = scratch
            .vmprof(&[command, &["--symfs", "served"]].concat())
            .ok()
            .text();
        assert!(text.contains("hot"), "{command:?}: {text}");
        assert!(!text.contains("/app: put"), "{command:?}: {text}");
    }
    let folded = |file| {
        scratch
            .vmprof(&["export", "--format", "folded", "-i", file])
            .ok()
            .text()
    };
    assert!(!folded(data).contains(NAMED));
    for command in [&["symbolize"][..], &["filter", "--process", "app"]] {
        scratch
            .vmprof(&[command, &[data, "named.data", "--symfs", "served"]].concat())
            .ok();
        assert!(folded("named.data").contains(NAMED), "{command:?}");
    }
    let missing = scratch.vmprof(&["report", "--symfs", "nowhere"]);
    assert!(missing.status != Some(0) && missing.stderr.contains("nowhere: no such folder"));
}

fn from_servers(scratch: &Scratch) {
    let folded = ["export", "--format", "folded"];
    let server = Debuginfod::start(scratch);
    let wrong = std::fs::read(scratch.path("wrong")).unwrap();
    let (silent, absent) = (listener(), url_of(&listener()));
    for (cache, url, warning) in [
        ("absent", absent, "going on without"),
        ("silent", url_of(&silent), "going on without"),
        (
            "stalled",
            answering(1 << 20, vec![0; 100]),
            "going on without",
        ),
        (
            "wrong-build",
            answering(wrong.len(), wrong),
            "not a file of that build",
        ),
        (
            "no-program",
            answering(5, b"hello".into()),
            "not a file of that build",
        ),
    ] {
        let alone = asking(scratch, &url, cache, &folded);
        assert!(alone.stderr.contains(warning), "{cache}: {}", alone.stderr);
        assert!(!alone.text().contains(NAMED), "{cache}");
        let both = asking(scratch, &format!("{url} {}", server.url), cache, &folded);
        assert!(both.text().contains(NAMED), "{cache}: {}", both.stderr);
    }

    asking(
        scratch,
        &server.url,
        "cache",
        &["record", "-U", "-o", "asked.data", "--", "./app"],
    );
    let recorded = scratch.read("asked.data");
    assert!(
        recorded
            .samples
            .iter()
            .any(|it| it.passes_through(&["step", "hot", "outer"]))
    );

    // vmprof reads no `.txt` from this machine, so the source can only be the server's.
    let url = server.url.clone();
    let shows_source = || {
        let listing = asking(scratch, &url, "cache", &["annotate", "hot"]).text();
        assert!(listing.contains("x * 1103515245"), "{listing}");
    };
    shows_source();
    drop(server);
    shows_source();
    let find = format!("DEBUGINFOD_URLS={url} DEBUGINFOD_CACHE_PATH=$PWD/cache debuginfod-find");
    scratch.sh(&format!("cmp served/app $({find} debuginfo ./app)"));
}
