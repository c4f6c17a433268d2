//! The web console: pages of the library's views, rendered here and built into the binary.
//!
//! Every address begins with a random token. Links are relative, so no page holds the token, and no cookie does: a
//! browser would send that to every other port of the same host.

mod chain;
mod decide;
mod download;
mod guard;
mod markdown;
mod pages;
mod templates;
mod visit;
mod words;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    http::header::CONTENT_TYPE,
    middleware,
    routing::{get, post},
    serve::ListenerExt,
};
use goppi::CancellationToken;
use minijinja::Environment;
use tokio::{
    net::TcpListener,
    sync::{RwLock, watch},
    time::{Instant, sleep_until},
};

use self::{chain::Chain, guard::Guard, visit::Visit};
use crate::{args::Listening, exit::refuse};

/// An open page asks for news every second.
const WATCHED_FOR: Duration = Duration::from_secs(5);

/// What the pages share.
struct Console {
    dir: PathBuf,
    /// The name of the job's folder.
    job: String,
    /// Who decides, unless they give another name.
    person: String,
    templates: Environment<'static>,
    chain: Chain,
    last_visit: watch::Sender<Option<Instant>>,
    stop: CancellationToken,
    /// Each undo holds a share while it goes on.
    undoing: RwLock<()>,
}

/// A console that is being served.
pub struct Server {
    console: Arc<Console>,
    address: SocketAddr,
    url: String,
}

impl Server {
    pub async fn start(dir: &Path, args: &Listening) -> Result<Self> {
        let (host, port) = (args.host.as_deref().unwrap_or("127.0.0.1"), args.port.unwrap_or(0));
        let listener = TcpListener::bind((host, port)).await.map_err(|error| {
            let hint = "choose another --port or --host, or leave both out for a free port on this machine";
            refuse(format!("cannot listen on port {port} of {host}: {error}"), hint)
        })?;
        let address = listener.local_addr()?;
        let guard = Guard::new(host, address.ip())?;
        let url = guard.url(address);
        let folder = dir.canonicalize()?;
        let console = Arc::new(Console {
            dir: dir.to_owned(),
            job: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            person: args.person.name(),
            templates: templates::environment()?,
            chain: Chain::default(),
            last_visit: watch::Sender::new(None),
            stop: CancellationToken::new(),
            undoing: RwLock::default(),
        });
        let app = routes().with_state(Arc::clone(&console));
        let app = app.layer(middleware::from_fn_with_state(Arc::new(guard), guard::check));
        let serving = axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), app);
        tokio::spawn(serving.with_graceful_shutdown(console.stop.clone().cancelled_owned()).into_future());
        Ok(Self { console, address, url })
    }

    /// Its address, token included.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn is_on_loopback(&self) -> bool {
        self.address.ip().is_loopback()
    }

    /// Ends once no page is open.
    pub async fn unwatched(&self) {
        let until = || self.console.last_visit.borrow().map(|visit| visit + WATCHED_FOR);
        while let Some(until) = until().filter(|until| *until > Instant::now()) {
            sleep_until(until).await;
        }
    }

    /// Stops serving, and waits until the writes that an undo has in flight are recorded.
    pub async fn close(&self) {
        self.console.stop.cancel();
        drop(self.console.undoing.write().await);
    }
}

fn routes() -> Router<Arc<Console>> {
    let asset = |kind: &'static str, text: &'static str| get(move || async move { ([(CONTENT_TYPE, kind)], text) });
    let page = |show: visit::Show| get(move |visit: Visit| visit.answer(show));
    Router::new()
        .route("/{token}/", page(pages::run))
        .route("/{token}/runs", page(pages::runs))
        .route("/{token}/item", page(pages::item))
        .route("/{token}/item.json", page(pages::item_json))
        .route("/{token}/inbox", page(pages::inbox))
        .route("/{token}/audit", page(pages::audit))
        .route("/{token}/evaluations", page(pages::evaluations))
        .route("/{token}/verify", post(|visit: Visit| visit.answer(pages::verify)))
        .route("/{token}/decide", page(decide::review).post(|visit: Visit| visit.answer(decide::record)))
        .route("/{token}/undo", page(decide::review_undo).post(|visit: Visit| visit.answer(decide::undo)))
        .route("/{token}/export", get(download::export))
        .route("/{token}/audit.jsonl", get(download::audit))
        .route("/{token}/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
        .route("/{token}/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
        .route("/{token}/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .fallback(page(pages::missing))
}
