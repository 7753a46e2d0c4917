//! Gets a file from a mirror or a server: over HTTP or HTTPS, or from a folder.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::ProgressBar;
use ureq::tls::{RootCerts, TlsConfig};

const PATIENCE: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub(crate) enum Address {
    Web(String),
    Folder(PathBuf),
}

impl Address {
    pub fn parse(text: &str) -> Self {
        let text = text.trim().trim_end_matches('/');
        match text.split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => {
                Self::Folder(path.into())
            }
            Some((_, rest)) if rest.starts_with("//") => Self::Web(text.into()),
            _ => Self::Folder(text.into()),
        }
    }

    /// Reads no more than `limit` bytes.
    pub fn get(&self, path: &str, limit: u64, progress: &ProgressBar) -> io::Result<Vec<u8>> {
        let start = progress.position();
        let attempt = || {
            progress.set_position(start);
            let mut bytes = Vec::new();
            (progress.wrap_read(self.open(path, PATIENCE)?.0).take(limit))
                .read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        // As apt does, for a connection that breaks.
        let is_final = |outcome: &io::Result<_>| {
            !(outcome.as_ref()).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
        };
        let early = (1..ATTEMPTS).map(|_| attempt()).find(is_final);
        early.unwrap_or_else(attempt)
    }

    /// Also gives the length, if it is known. `patience` is for the connection, and for each read.
    pub fn open(&self, path: &str, patience: Duration) -> io::Result<(Box<dyn Read>, Option<u64>)> {
        match self {
            Self::Folder(folder) => Ok((Box::new(File::open(folder.join(path))?), None)),
            Self::Web(base) => match client(patience).get(format!("{base}/{path}")).call() {
                Ok(response) => {
                    let length = response.body().content_length();
                    Ok((Box::new(response.into_body().into_reader()), length))
                }
                Err(ureq::Error::StatusCode(404)) => Err(io::ErrorKind::NotFound.into()),
                Err(error) => Err(error.into_io()),
            },
        }
    }
}

/// It honours the usual variables for a proxy, and trusts the system's certificates.
#[expect(
    deprecated,
    reason = "ring is not post-quantum, but all that is fetched is public"
)]
fn client(patience: Duration) -> ureq::Agent {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(patience))
        .timeout_recv_response(Some(patience))
        .timeout_per_read(Some(patience));
    config.build().into()
}

/// Without any password, since messages end up in logs.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Web(url) => match url.split_once("//").zip(url.rsplit_once('@')) {
                Some(((scheme, _), (_, rest))) => write!(f, "{scheme}//{rest}"),
                None => url.fmt(f),
            },
        }
    }
}
