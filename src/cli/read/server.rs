//! Serves a few things over HTTP, to whoever knows their address.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use sha2::{Digest, Sha256};

/// How long to wait for a descriptor, when connections have used them all.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Resource {
    pub body: Bytes,
    pub media_type: &'static str,
    /// The one other site whose pages may read it.
    pub shared_with: Option<&'static str>,
}

/// Gives what is at a path beneath the server's address. It may take its time.
type Lookup = dyn Fn(&str) -> Option<Resource> + Send + Sync;

pub struct Server {
    listener: TcpListener,
    secret: String,
}

impl Server {
    /// Port 0 is any that is free.
    pub fn bind(port: u16) -> io::Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self {
            listener: TcpListener::bind((Ipv4Addr::LOCALHOST, port))?,
            secret: hex::encode(secret),
        })
    }

    pub fn address(&self) -> io::Result<String> {
        Ok(format!(
            "http://{}/{}/",
            self.listener.local_addr()?,
            self.secret
        ))
    }

    /// Serves on a thread of its own, for as long as the process lives.
    pub fn start(self, lookup: Arc<Lookup>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        self.listener.set_nonblocking(true)?;
        let listener =
            runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        // Digests are compared, so that the time that it takes tells nothing of the secret.
        let digest = Sha256::digest(self.secret);
        let lookup = move |path: &str| {
            let (secret, rest) = path.strip_prefix('/')?.split_once('/')?;
            (Sha256::digest(secret) == digest).then(|| lookup(rest))?
        };
        let serve = move || runtime.block_on(accept(listener, Arc::new(lookup)));
        std::thread::Builder::new()
            .name("server".into())
            .spawn(serve)?;
        Ok(())
    }
}

async fn accept(listener: tokio::net::TcpListener, lookup: Arc<Lookup>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let lookup = lookup.clone();
        let service = service_fn(move |request| answer(request, lookup.clone()));
        let mut http = http1::Builder::new();
        tokio::spawn(
            http.timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

async fn answer(
    request: Request<Incoming>,
    lookup: Arc<Lookup>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    let is_read = [Method::GET, Method::HEAD, Method::OPTIONS].contains(&method);
    let found = tokio::task::spawn_blocking(move || is_read.then(|| lookup(&path))?).await;
    let (status, resource) = match found.ok().flatten() {
        Some(resource) => (StatusCode::OK, resource),
        None => (
            StatusCode::NOT_FOUND,
            Resource {
                body: "Not found. Use the whole address that `vmprof view` printed.\n".into(),
                media_type: "text/plain; charset=utf-8",
                shared_with: None,
            },
        ),
    };
    let mut response = Response::builder()
        .status(status)
        .header("content-type", resource.media_type)
        .header("x-content-type-options", "nosniff")
        .header("referrer-policy", "no-referrer")
        .header("cache-control", "no-store");
    if let Some(site) = resource.shared_with {
        response = response
            .header("access-control-allow-origin", site)
            .header("access-control-allow-private-network", "true");
    }
    let body = if method == Method::OPTIONS {
        Bytes::new()
    } else {
        resource.body
    };
    Ok(response
        .body(Full::new(body))
        .expect("the headers are constants"))
}
