//! Starts a browser, and talks WebDriver BiDi to it.

use std::fs;
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::WebSocket;

use crate::process::{PATIENCE, Process};

/// Neither browser can resolve a name, so neither reaches anything but a test's own server.
const CHROMIUM_FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];
const FIREFOX_PREFERENCES: &str = r#"user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.proxy.type", 0);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.captive-portal-service.enabled", false);
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Chromium,
    Firefox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    Light,
    Dark,
}

pub struct Browser {
    socket: WebSocket<TcpStream>,
    _process: Process,
    pub(super) folder: TempDir,
    pub(super) context: Value,
    calls: u64,
    /// Console messages, exceptions and dialogs.
    pub complaints: Vec<Value>,
    /// The addresses that were asked for, other than `file:`, `data:` and `blob:` ones.
    pub requests: Vec<String>,
}

/// Returns the port that it listens on.
fn launch(engine: Engine, theme: Theme, folder: &Path) -> (Process, u16) {
    let (words, before_port) = match engine {
        Engine::Chromium => ("chromedriver --port=0", "successfully on port "),
        Engine::Firefox => (
            "firefox-esr --headless --no-remote --profile . --remote-debugging-port 0",
            "listening on ws://127.0.0.1:",
        ),
    };
    let is_dark = u8::from(theme == Theme::Dark);
    let preferences =
        format!(r#"{FIREFOX_PREFERENCES}user_pref("ui.systemUsesDarkTheme", {is_dark});"#);
    fs::write(folder.join("user.js"), preferences).unwrap();
    let mut process = Process::start(folder, words.split(' '));
    let port = process.wait_for(|log| {
        let (_, rest) = log.split_once(before_port)?;
        rest.split_once(['.', '\n'])?.0.parse().ok()
    });
    (process, port)
}

impl Browser {
    pub fn start(engine: Engine) -> Self {
        Self::start_in(engine, Theme::Light)
    }

    pub fn start_in(engine: Engine, theme: Theme) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (process, port) = launch(engine, theme, folder.path());
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) =
            tungstenite::client(format!("ws://127.0.0.1:{port}/session"), stream).unwrap();
        let mut browser = Self {
            socket,
            _process: process,
            folder,
            context: Value::Null,
            calls: 0,
            complaints: Vec::new(),
            requests: Vec::new(),
        };
        let mut flags = Vec::from(CHROMIUM_FLAGS);
        // Chromium refuses to start as root with its sandbox on.
        flags.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        flags.extend((theme == Theme::Dark).then_some("--blink-settings=preferredColorScheme=0"));
        let wishes = json!({"webSocketUrl": true, "goog:chromeOptions": {"args": flags}});
        browser.call(
            "session.new",
            json!({"capabilities": {"alwaysMatch": wishes}}),
        );
        browser.context =
            browser.call("browsingContext.create", json!({"type": "tab"}))["context"].take();
        let events = [
            "log.entryAdded",
            "browsingContext.userPromptOpened",
            "network.beforeRequestSent",
        ];
        browser.call(
            "session.subscribe",
            json!({"events": events, "contexts": [browser.context]}),
        );
        browser.resize(1200, 800);
        browser
    }

    /// The tab is added to `params`.
    pub(super) fn in_tab(&mut self, method: &str, mut params: Value) -> Value {
        params["context"] = self.context.clone();
        self.call(method, params)
    }

    pub(super) fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let request = json!({"id": self.calls, "method": method, "params": params});
        self.socket.send(request.to_string().into()).unwrap();
        loop {
            let message = self.socket.read().unwrap().into_data();
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.calls {
                assert_eq!(message["type"], "success", "{method}: {message}");
                return message["result"].take();
            }
            match message["params"]["request"]["url"].as_str() {
                Some(url)
                    if ["file:", "data:", "blob:"]
                        .iter()
                        .any(|it| url.starts_with(it)) => {}
                Some(url) => self.requests.push(url.to_owned()),
                None => self.complaints.push(message),
            }
        }
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let viewport = json!({"viewport": {"width": width, "height": height}});
        self.in_tab("browsingContext.setViewport", viewport);
    }
}
