//! `vmprof view` and `record --view`, through HTTP and in real browsers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use profile::Host;
use profile_harness::browser::{Browser, Engine};
use profile_harness::builder::{Builder, header};

use crate::support::{Scratch, VMPROF, wait_until};

/// A vmprof that serves, whose `BROWSER` only notes the address in the file `opened`.
struct Serving<'a> {
    scratch: &'a Scratch,
    process: Child,
    address: String,
}

impl<'a> Serving<'a> {
    fn start(scratch: &'a Scratch, arguments: &str) -> Self {
        scratch.write(
            "browser",
            "#!/bin/sh\necho \"$1\" >opening; mv opening opened\n",
        );
        std::fs::set_permissions(scratch.path("browser"), PermissionsExt::from_mode(0o755))
            .unwrap();
        scratch.write("stdout", "");
        let script = format!("exec '{VMPROF}' {arguments} >>stdout 2>stderr");
        let mut command = scratch.command("sh");
        let process = command
            .args(["-c", &script])
            .env("BROWSER", "./browser")
            .spawn()
            .unwrap();
        let mut serving = Self {
            scratch,
            process,
            address: String::new(),
        };
        wait_until("it serves", || {
            assert_eq!(
                serving.process.try_wait().unwrap(),
                None,
                "{}",
                scratch.sh("cat stderr")
            );
            serving.address = scratch.sh("grep ^http stdout || true").trim().into();
            !serving.address.is_empty()
        });
        serving
    }

    /// The host and port, and the path.
    fn parts(&self) -> (&str, &str) {
        let rest = &self.address["http://".len()..];
        rest.split_at(rest.find('/').unwrap())
    }

    fn ask(&self, method: &str, path: &str) -> String {
        let (host, _) = self.parts();
        let mut stream = TcpStream::connect(host).unwrap();
        write!(
            stream,
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn interrupt(mut self) -> Option<i32> {
        kill(
            Pid::from_raw(self.process.id().cast_signed()),
            Signal::SIGINT,
        )
        .unwrap();
        self.process.wait().unwrap().code()
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
        _ = std::fs::remove_file(self.scratch.path("opened"));
    }
}

fn write_scripts(scratch: &Scratch, name: &str, samples: usize) {
    let mut builder = Builder::new(&header(Host::Kvm));
    builder.add_mixed(samples, "main work@app.py:2 eval@python");
    builder.add_mixed(1, "main steal@link.py:1 eval@python");
    scratch.write(name, builder.finish());
}

#[test]
fn only_the_recording_and_its_sources_are_served_and_only_at_the_address() {
    let scratch = Scratch::new();
    write_scripts(&scratch, "vmprof.data", 5);
    scratch.sh("printf 'def work():\\n  pass\\n' >app.py; echo hidden >secret; echo hidden >other.py; ln -s secret link.py");
    let serving = Serving::start(&scratch, "view");
    let (host, root) = serving.parts();
    assert!(
        host.starts_with("127.0.0.1:") && root.len() == 34,
        "{host}{root}"
    );
    wait_until("the browser opens", || scratch.path("opened").exists());
    assert_eq!(scratch.sh("cat opened").trim(), serving.address);

    // A connection that says nothing holds no other up.
    let _silent = TcpStream::connect(host).unwrap();
    let page = serving.ask("GET", root);
    assert!(
        page.starts_with("HTTP/1.1 200")
            && page.contains("<title>vmprof")
            && !page.contains("access-control")
    );
    let sources = ["0", "1"]
        .map(|number| serving.ask("GET", &format!("{root}source/{number}")))
        .concat();
    assert!(
        sources.contains("def work():") && !sources.contains("hidden"),
        "{sources}"
    );
    let firefox = serving.ask("GET", &format!("{root}firefox.json"));
    assert!(firefox.contains("access-control-allow-origin: https://profiler.firefox.com\r\n"));
    assert!(firefox.contains(r#""preprocessedProfileVersion""#));
    let link = format!(
        "https://profiler.firefox.com/from-url/http%3A%2F%2F127.0.0.1%3A{}",
        &host[10..]
    );
    assert!(scratch.sh("cat stderr").contains(&link));

    let wrong = format!("/{}/", "0".repeat(32));
    let outside = ["/", "/firefox.json", "/source/0", "//", &wrong, &root[..32]].map(String::from);
    let inside = [
        "source/2",
        "source/-1",
        "source/../other.py",
        "other.py",
        "../vmprof.data",
        "source/app.py",
    ];
    for path in outside
        .into_iter()
        .chain(inside.map(|it| format!("{root}{it}")))
    {
        let response = serving.ask("GET", &path);
        assert!(
            response.starts_with("HTTP/1.1 404") && !response.contains(&root[1..33]),
            "{path}: {response}"
        );
    }
    assert!(serving.ask("POST", root).starts_with("HTTP/1.1 404"));

    let first = root.to_owned();
    assert_eq!(serving.interrupt(), Some(0));
    write_scripts(&scratch, "old.data", 500);
    let again = Serving::start(&scratch, "view --no-open --baseline old.data vmprof.data");
    assert_ne!(again.parts().1, first);
    assert!(
        again
            .ask("GET", again.parts().1)
            .contains("Total: 501 ms → 6.00 ms")
    );
    assert!(!scratch.path("opened").exists());
}

#[test]
fn a_port_in_use_is_refused_before_the_run() {
    let scratch = Scratch::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let refusal = scratch
        .vmprof(&["record", "--view", "--port", &port, "true"])
        .with_status(125);
    assert!(
        refusal.stderr.contains("give --port another"),
        "{}",
        refusal.stderr
    );
    assert!(!scratch.path("vmprof.data").exists());
    let missing = scratch.vmprof(&["view"]).with_status(1);
    assert!(missing.stderr.contains("vmprof.data does not exist"));
}

#[test]
fn a_run_is_viewed_down_to_its_source_and_keeps_its_status() {
    let scratch = Scratch::new();
    scratch.compile("split.c", "split", &[]);
    let serving = Serving::start(
        &scratch,
        "record --view -g -F 5000 sh -c './split 0.1 0.02; exit 7'",
    );
    let report = scratch.vmprof(&["report", "--limit", "1"]).ok().text();
    let top = report.lines().find(|line| line.contains(" leaf ")).unwrap();
    let shares: Vec<_> = top.split_whitespace().collect();
    for engine in [Engine::Chromium, Engine::Firefox] {
        let mut browser = Browser::start(engine);
        browser.visit_page(&serving.address);
        browser.click("#tab-table");
        let row = browser.text("#table tbody tr");
        let cells: Vec<_> = row.split(" | ").collect();
        assert_eq!(
            [cells[0], cells[2], cells[4]],
            [shares[0], shares[1], "leaf split"]
        );
        browser.click("#table .name|leaf");
        let callers = browser.texts("#sheet .name");
        assert_eq!(callers[..3], ["half", "three_tenths", "fifth"]);
        browser.click("#tab-source");
        browser.wait_until("all('#sheet-note|Shares').length");
        let hot = browser.text("#sheet .hot");
        assert!(hot.contains("| 15 |     for (volatile long round"), "{hot}");
        browser.click("#tab-instructions");
        let code = browser.text("#sheet");
        assert!(
            code.contains("split.c:15  for (volatile") && code.contains("cmp "),
            "{code}"
        );

        let link = browser.evaluate("all('#firefox')[0].href.split('/').map(decodeURIComponent)");
        assert_eq!(link[2], "profiler.firefox.com");
        assert_eq!(link[4], format!("{}firefox.json", serving.address));
        assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
        assert!(
            browser
                .requests
                .iter()
                .all(|it| it.starts_with(&serving.address)),
            "{:?}",
            browser.requests
        );
    }
    assert_eq!(serving.interrupt(), Some(7));

    let exported = |options: &[&str]| {
        scratch
            .vmprof(&[&["export", "-o", "page.html"], options].concat())
            .ok()
            .stderr
    };
    assert!(exported(&[]).contains("the page holds lines of "));
    assert_eq!(exported(&["--no-source"]), "");
}
