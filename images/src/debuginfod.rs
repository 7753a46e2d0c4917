//! Fetches debug files and sources by build id, into the cache that elfutils' clients share.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::NamedTempFile;

use crate::cache::{hex, path_variable, users_caches};
use crate::repository::download_progress;
use crate::transport::Address;

const DEFAULT_TIMEOUT_S: u64 = 30;
/// What a server must send within each timeout.
const LEAST_PROGRESS: u64 = 100 << 10;
const MAX_BYTES: u64 = 16 << 30;
/// For so long, a file that no server had is not asked for again.
const DEFAULT_MISS_S: u64 = 600;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Artifact<'a> {
    DebugFile,
    Program,
    /// By its absolute path, as the debug file gives it.
    Source(&'a str),
}

impl Artifact<'_> {
    fn in_url(self) -> String {
        match self {
            Self::DebugFile => "debuginfo".into(),
            Self::Program => "executable".into(),
            Self::Source(path) => format!("source{}", utf8_percent_encode(path, ESCAPED)),
        }
    }

    fn in_cache(self) -> String {
        match self {
            Self::Source(path) => format!("source{}", path.replace('#', "#_").replace('/', "##")),
            _ => self.in_url(),
        }
    }
}

struct Server {
    address: Address,
    /// It is then asked for nothing more, so that it costs one timeout and one warning.
    has_failed: AtomicBool,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    timeout: Duration,
    max_time: Option<Duration>,
    max_bytes: u64,
    warn: fn(&str),
}

enum Refusal {
    Absent,
    /// This file is no good, though the server may have others.
    File(String),
    Server(io::Error),
}

/// A limit in whole units. As for elfutils, one that is not positive is none.
fn limit(name: &str, unit: &str, warn: fn(&str)) -> Option<Option<u64>> {
    let text = std::env::var(name)
        .ok()
        .filter(|it| !it.trim().is_empty())?;
    let number = text.trim().parse::<i64>();
    let number = number.inspect_err(|_| {
        warn(&format!(
            "{name}={text:?} is not a number of {unit}, so it is ignored"
        ))
    });
    Some(u64::try_from(number.ok()?).ok().filter(|&it| it > 0))
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server. No failure is more than a warning.
    pub fn from_environment(warn: fn(&str)) -> Option<Self> {
        const NO_TIMEOUT_S: u64 = 1 << 24;
        let urls = std::env::var("DEBUGINFOD_URLS").ok()?;
        // Fedora's list has words such as `ima:enforcing` among its servers.
        let urls = urls.split_whitespace().filter(|it| !it.starts_with("ima:"));
        let server = |url: &str| Server {
            address: match url.contains(":/") {
                true => Address::parse(url),
                false => Address::parse(&format!("http://{url}")),
            },
            has_failed: false.into(),
        };
        let servers = Some(Vec::from_iter(urls.map(server))).filter(|it| !it.is_empty())?;
        let older = || {
            Some(std::env::home_dir()?.join(".debuginfod_client_cache")).filter(|it| it.is_dir())
        };
        let timeout_s =
            limit("DEBUGINFOD_TIMEOUT", "seconds", warn).unwrap_or(Some(DEFAULT_TIMEOUT_S));
        Some(Self {
            servers,
            cache: (path_variable("DEBUGINFOD_CACHE_PATH").or_else(older))
                .or_else(|| Some(users_caches()?.join("debuginfod_client")))?,
            timeout: Duration::from_secs(timeout_s.unwrap_or(NO_TIMEOUT_S).min(NO_TIMEOUT_S)),
            max_time: limit("DEBUGINFOD_MAXTIME", "seconds", warn)
                .flatten()
                .map(Duration::from_secs),
            max_bytes: limit("DEBUGINFOD_MAXSIZE", "bytes", warn)
                .flatten()
                .unwrap_or(MAX_BYTES),
            warn,
        })
    }

    /// Only a file that `is_right` is given, or kept.
    pub fn get(
        &self,
        build_id: &[u8],
        artifact: Artifact<'_>,
        is_right: impl Fn(&File) -> bool,
    ) -> Option<File> {
        if matches!(artifact, Artifact::Source(path) if !path.starts_with('/')) {
            return None;
        }
        let build_id = hex(build_id);
        let path = self.cache.join(&build_id).join(artifact.in_cache());
        match fs::metadata(&path) {
            Ok(found) if found.len() > 0 => match File::open(&path) {
                Ok(file) if is_right(&file) => return Some(file),
                _ => {}
            },
            Ok(found)
                if found
                    .modified()
                    .ok()?
                    .elapsed()
                    .is_ok_and(|age| age < self.miss_time()) =>
            {
                return None;
            }
            _ => {}
        }
        let request = format!("buildid/{build_id}/{}", artifact.in_url());
        (self.fetch(&request, &path, is_right)).unwrap_or_else(|error| {
            self.servers
                .iter()
                .for_each(|it| it.has_failed.store(true, Relaxed));
            let cache = self.cache.display();
            (self.warn)(&format!(
                "cannot write in {cache}: {error}; set DEBUGINFOD_CACHE_PATH"
            ));
            None
        })
    }

    fn miss_time(&self) -> Duration {
        let configured = fs::read_to_string(self.cache.join("cache_miss_s")).ok();
        Duration::from_secs(
            configured
                .and_then(|it| it.trim().parse().ok())
                .unwrap_or(DEFAULT_MISS_S),
        )
    }

    fn fetch(
        &self,
        request: &str,
        path: &Path,
        is_right: impl Fn(&File) -> bool,
    ) -> io::Result<Option<File>> {
        let folder = path.parent().unwrap_or(path);
        let mut denials = 0;
        for server in self
            .servers
            .iter()
            .filter(|it| !it.has_failed.load(Relaxed))
        {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)?;
            let mut file = NamedTempFile::new_in(folder)?;
            let address = &server.address;
            match self.download(address, request, &mut file)? {
                // A source's name may be too long for the cache, which is no reason to go without it.
                Ok(()) if is_right(file.as_file()) => {
                    return Ok(Some(
                        file.persist(path).unwrap_or_else(|it| it.file.into_file()),
                    ));
                }
                Ok(()) => (self.warn)(&format!(
                    "{address}/{request} is not a file of that build, so it is not used"
                )),
                Err(Refusal::Absent) => denials += 1,
                Err(Refusal::File(reason)) => (self.warn)(&format!("{address}/{request} {reason}")),
                Err(Refusal::Server(error)) => {
                    server.has_failed.store(true, Relaxed);
                    (self.warn)(&format!(
                        "going on without the debuginfod server {address}: {error}; check DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT"
                    ));
                }
            }
        }
        if denials == self.servers.len() {
            // An empty file remembers that. Without it, the servers are only asked again.
            let _ = NamedTempFile::new_in(folder)?.persist(path);
        }
        Ok(None)
    }

    /// The outer error is `into`'s.
    fn download(
        &self,
        address: &Address,
        request: &str,
        into: &mut impl Write,
    ) -> io::Result<Result<(), Refusal>> {
        let started = Instant::now();
        let waiting = ProgressBar::new_spinner().with_message(format!("vmprof: asking {address}"));
        waiting.enable_steady_tick(Duration::from_millis(200));
        let opened = address.open(
            request,
            self.timeout.min(self.max_time.unwrap_or(Duration::MAX)),
        );
        waiting.finish_and_clear();
        let (mut body, length) = match opened {
            Ok(opened) => opened,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Err(Refusal::Absent));
            }
            Err(error) => return Ok(Err(Refusal::Server(error))),
        };
        let progress = download_progress(&format!("{address}/{request}"), length.unwrap_or(0));
        let (mut piece, mut received) = (vec![0; 64 << 10], 0);
        let mut milestone = (Instant::now(), 0);
        loop {
            if length.unwrap_or(0).max(received) > self.max_bytes {
                return Ok(Err(Refusal::File(
                    "is larger than DEBUGINFOD_MAXSIZE".into(),
                )));
            } else if self.max_time.is_some_and(|most| started.elapsed() > most) {
                return Ok(Err(Refusal::File(
                    "takes longer than DEBUGINFOD_MAXTIME".into(),
                )));
            } else if received - milestone.1 >= LEAST_PROGRESS {
                milestone = (Instant::now(), received);
            } else if milestone.0.elapsed() > self.timeout {
                return Ok(Err(Refusal::Server(io::Error::other(
                    "it sends too slowly",
                ))));
            }
            match body.read(&mut piece) {
                Ok(0) => return Ok(Ok(())),
                Ok(count) => {
                    into.write_all(&piece[..count])?;
                    received += count as u64;
                    progress.set_position(received);
                }
                Err(error) => return Ok(Err(Refusal::Server(error))),
            }
        }
    }
}
