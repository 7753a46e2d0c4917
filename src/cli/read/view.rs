//! `vmprof view`.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use hyper::body::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use profile::{Format, Frames, Lack, Page, Recording};
use signal_hook::iterator::Handle;

use super::input::{Choice, Input};
use super::output::to_stdout;
use super::pair::{DEFAULT_DRIFT_PERCENT, Leniency, compare, load_pair};
use super::server::{Resource, Server};
use super::source::find_or_fetch_source;
use crate::messages::say;
use crate::session::catch_signals;

const FIREFOX_PROFILER: &str = "https://profiler.firefox.com";
const FIREFOX_FILE: &str = "firefox.json";
const IN_PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.');

#[derive(clap::Args, Debug)]
pub struct ServeArgs {
    /// The viewer's port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print the viewer's address, and open no browser
    #[arg(long)]
    no_open: bool,
}

impl ServeArgs {
    pub fn is_given(&self) -> bool {
        self.port.is_some() || self.no_open
    }
}

#[derive(clap::Args, Debug)]
pub struct ViewArgs {
    #[command(flatten)]
    serving: ServeArgs,
    /// Compare the recording with this earlier one
    #[arg(long, value_name = "OLD")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    leniency: Leniency,
    #[command(flatten)]
    input: Input,
}

pub fn view(args: ViewArgs) -> Result<()> {
    let viewer = Viewer::bind(&args.serving)?;
    let (path, mut choice) = args.input.resolve()?;
    choice.names.asks_for = Some(Lack::Lines);
    let Some(baseline) = args.baseline else {
        return viewer.show_one(&path, choice);
    };
    let frames = choice.frames.unwrap_or(Frames::Mixed);
    let [old, new] = load_pair(&choice, [&baseline, &path], frames)?;
    let options = args.leniency.options(&choice, DEFAULT_DRIFT_PERCENT);
    let page = compare(&old, &new, &options)?.page();
    drop(old);
    viewer.show(page, || new, choice)
}

pub struct Viewer {
    server: Server,
    opens_browser: bool,
    /// What has the signals until the page is served.
    run_signals: Option<Handle>,
}

impl Viewer {
    pub fn bind(args: &ServeArgs) -> Result<Self> {
        let port = args.port.unwrap_or(0);
        let advice =
            || format!("cannot listen on 127.0.0.1:{port}, so give --port another or leave it out");
        Ok(Self {
            server: Server::bind(port).with_context(advice)?,
            opens_browser: !args.no_open,
            run_signals: None,
        })
    }

    /// Serves all of a recording until a signal comes.
    pub fn show_after_run(mut self, path: &Path, symfs: &[PathBuf], signals: Handle) -> Result<()> {
        self.run_signals = Some(signals);
        self.show_one(path, Choice::of_all(symfs)?)
    }

    fn show_one(self, path: &Path, choice: Choice) -> Result<()> {
        let mut recording = choice.load(path)?;
        let frames = choice.frames.unwrap_or(Frames::Mixed);
        let page = Page::new(&recording, frames);
        let for_firefox = move || {
            recording.keep_frames(frames);
            recording
        };
        self.show(page, for_firefox, choice)
    }

    /// `for_firefox` is called only if the Firefox Profiler asks.
    fn show(
        self,
        mut page: Page,
        for_firefox: impl FnOnce() -> Recording + Send + 'static,
        choice: Choice,
    ) -> Result<()> {
        let files = page.expect_server().to_vec();
        let mut html = Vec::new();
        page.write(&mut html)?;
        let html = Bytes::from(html);
        let firefox = LazyLock::new(move || {
            let mut json = Vec::new();
            let written = Format::Firefox.write(&for_firefox(), &mut json);
            written.ok().map(|()| Bytes::from(json))
        });
        // A request names a source by its number, and never by a path.
        let lookup = move |path: &str| {
            let (body, media_type, shared_with) = match path {
                "" => (html.clone(), "text/html; charset=utf-8", None),
                FIREFOX_FILE => (firefox.clone()?, "application/json", Some(FIREFOX_PROFILER)),
                _ => {
                    let file = files.get(path.strip_prefix("source/")?.parse::<usize>().ok()?)?;
                    // A browser logs a 404 as a fault, and a missing source is none.
                    let text = find_or_fetch_source(&file.path, &file.build_id, &choice.names);
                    (
                        text.unwrap_or_default().into(),
                        "text/plain; charset=utf-8",
                        None,
                    )
                }
            };
            Some(Resource {
                body,
                media_type,
                shared_with,
            })
        };

        let mut signals = catch_signals()?;
        self.run_signals.iter().for_each(Handle::close);
        let address = self.server.address()?;
        self.server.start(Arc::new(lookup))?;
        let file = format!("{address}{FIREFOX_FILE}");
        let file = utf8_percent_encode(&file, IN_PATH_SEGMENT);
        say("serving until Ctrl-C, at:");
        to_stdout(|out| writeln!(out, "{address}"))?;
        say(&format!(
            "or in the Firefox Profiler: {FIREFOX_PROFILER}/from-url/{file}"
        ));
        if self.opens_browser {
            std::thread::spawn(move || open_in_browser(&address));
        }
        signals.forever().next();
        Ok(())
    }
}

fn open_in_browser(address: &str) {
    let named = std::env::var_os("BROWSER").filter(|it| !it.is_empty());
    let mut command = Command::new(named.unwrap_or_else(|| "xdg-open".into()));
    // In a group of its own, the browser outlives the Ctrl-C that ends the server.
    command.arg(address).process_group(0);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if !command.status().is_ok_and(|status| status.success()) {
        say("no browser opened; go to that address yourself, or name a browser in BROWSER");
    }
}
