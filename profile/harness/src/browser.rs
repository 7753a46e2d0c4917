//! Drives headless Chromium over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --remote-debugging-pipe --window-size=1200,800 --disable-gpu --disable-quic \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync";

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    folder: TempDir,
    session: Value,
    calls: u64,
    loaded: bool,
    /// Console messages, exceptions, dialogs and requests to the network.
    pub complaints: Vec<Value>,
}

impl Browser {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Chromium refuses to start as root with its sandbox on.
        let sandbox = if nix::unistd::geteuid().is_root() {
            "--no-sandbox"
        } else {
            ""
        };
        let script = format!(
            "exec timeout 600 chromium {FLAGS} {sandbox} --user-data-dir=profile 3<&0 4>&1 >log 2>&1"
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", &script])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            replies,
            folder,
            session: Value::Null,
            calls: 0,
            loaded: false,
            complaints: Vec::new(),
        };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call(
            "Target.attachToTarget",
            json!({"targetId": target["targetId"], "flatten": true}),
        );
        browser.session = attached["sessionId"].clone();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        let log = || std::fs::read_to_string(self.folder.path().join("log")).unwrap();
        assert!(
            message.pop().is_some(),
            "Chromium ended; `make test` installs it\n{}",
            log()
        );
        let message: Value = serde_json::from_slice(&message).unwrap();
        let is_local = |url: &str| url.starts_with("file:") || url.starts_with("data:");
        match message["method"].as_str().unwrap_or_default() {
            "Page.loadEventFired" => self.loaded = true,
            "Page.javascriptDialogOpening" => panic!("a script opened a dialog: {message}"),
            "Network.requestWillBeSent"
                if message["params"]["request"]["url"]
                    .as_str()
                    .is_some_and(is_local) => {}
            "Network.requestWillBeSent"
            | "Runtime.exceptionThrown"
            | "Runtime.consoleAPICalled"
            | "Log.entryAdded" => {
                self.complaints.push(message.clone());
            }
            _ => {}
        }
        message
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        // If Chromium has gone, `receive` says why.
        _ = self
            .process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{request}\0").as_bytes());
        loop {
            let message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].clone();
            }
        }
    }

    pub fn open(&mut self, name: &str, contents: &str) {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        self.loaded = false;
        self.call(
            "Page.navigate",
            json!({"url": format!("file://{}", path.display())}),
        );
        while !self.loaded {
            self.receive();
        }
    }

    /// Opens vmprof's page, and waits until it has unpacked its samples.
    pub fn open_page(&mut self, html: &str) {
        self.open(&format!("{}.html", self.calls), html);
        while self.text("#facts") == "Loading…" {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let reply = self.call(
            "Runtime.evaluate",
            json!({"expression": expression, "returnByValue": true}),
        );
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].clone()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?}).innerText"))
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Presses the mouse at `from` and lets go at `to`, in pixels from an element's corner.
    pub fn drag(&mut self, selector: &str, from: [f64; 2], to: [f64; 2]) {
        let corner = self.evaluate(&format!(
            "document.querySelector({selector:?}).getBoundingClientRect().toJSON()"
        ));
        let [left, top] = ["left", "top"].map(|side| corner[side].as_f64().unwrap());
        for (kind, [x, y]) in [
            ("mousePressed", from),
            ("mouseMoved", to),
            ("mouseReleased", to),
        ] {
            let event = json!({"type": kind, "x": left + x, "y": top + y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn click(&mut self, selector: &str, at: [f64; 2]) {
        self.drag(selector, at, at);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // This closes the pipe, at which Chromium quits.
        _ = self.process.wait();
    }
}
