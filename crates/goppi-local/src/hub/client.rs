//! Speaks to the hub's `resolve` addresses: what a file is, and its bytes from some point on.

use std::error::Error as _;
use std::time::Duration;

use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, HeaderValue, LOCATION, RANGE};
use reqwest::{Certificate, Method, Response, StatusCode, Url};
use tokio::runtime::Runtime;

use super::is_hash;
use crate::{Error, Settings};

const MAX_REDIRECTS: usize = 10;
const DEFAULT_SILENCE_SECS: u64 = 60;
const TRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);

/// A file on the hub.
pub(super) struct Remote {
    pub(super) name: String,
    pub(super) commit: String,
    /// The SHA-256 of a large file, or git's SHA-1 of a small one.
    pub(super) hash: String,
    pub(super) size: u64,
}

pub(super) struct Client {
    model: String,
    endpoint: Url,
    authorization: Option<HeaderValue>,
    http: reqwest::Client,
    runtime: Runtime,
}

/// The bytes of a file as they arrive.
pub(super) struct Body<'a> {
    /// Where in the file they start: a server may ignore a range.
    pub(super) start: u64,
    response: Response,
    client: &'a Client,
}

impl Client {
    pub(super) fn new(model: &str, settings: &Settings) -> Result<Self, Error> {
        let endpoint = Url::parse(settings.var("HF_ENDPOINT").unwrap_or("https://huggingface.co"))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| variable("HF_ENDPOINT", "is not an http or https address"))?;
        let mut authorization = settings
            .token()
            .map(|token| HeaderValue::try_from(format!("Bearer {token}")))
            .transpose()
            .map_err(|_| variable("HF_TOKEN", "has characters that no token has"))?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| Error::Network(format!("cannot start the download: {cause}")))?;
        Ok(Self { model: model.to_owned(), endpoint, authorization, http: http_client(settings)?, runtime })
    }

    pub(super) fn model(&self) -> &str {
        &self.model
    }

    pub(super) fn describe(&self, file: &str, revision: &str) -> Result<Remote, Error> {
        let response = with_retries(|| self.send(Method::HEAD, file, revision, 0))?;
        let hash = header(&response, "x-linked-etag").or_else(|| header(&response, "etag"));
        let hash = hash.map(|tag| tag.trim_start_matches("W/").trim_matches('"')).filter(|tag| is_hash(tag));
        let size = header(&response, "x-linked-size").or_else(|| header(&response, "content-length"));
        let commit = header(&response, "x-repo-commit").filter(|commit| is_hash(commit));
        match (commit, hash, size.and_then(|size| size.parse().ok())) {
            (Some(commit), Some(hash), Some(size)) => {
                Ok(Remote { name: file.to_owned(), commit: commit.to_owned(), hash: hash.to_owned(), size })
            }
            _ => Err(Error::Hub(format!(
                "{} did not give the commit, hash and size of {file}, as a hub does; check HF_ENDPOINT and any proxy",
                self.origin()
            ))),
        }
    }

    pub(super) fn read(&self, remote: &Remote, from: u64) -> Result<Body<'_>, Error> {
        let response = self.send(Method::GET, &remote.name, &remote.commit, from)?;
        let start = if response.status() == StatusCode::PARTIAL_CONTENT { from } else { 0 };
        Ok(Body { start, response, client: self })
    }

    /// Follows redirects itself: the token is for the hub alone, and the hub describes a large file in its redirect.
    fn send(&self, method: Method, file: &str, revision: &str, from: u64) -> Result<Response, Error> {
        let mut url = self.endpoint.clone();
        url.set_path(&format!(
            "{}/{}/resolve/{revision}/{file}",
            self.endpoint.path().trim_end_matches('/'),
            self.model
        ));
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some(token) = self.authorization.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.header(AUTHORIZATION, token);
            }
            if from > 0 {
                request = request.header(RANGE, format!("bytes={from}-"));
            }
            let response = self.runtime.block_on(async { request.send().await }).map_err(|e| self.lost(e))?;
            let status = response.status();
            let described = method == Method::HEAD && header(&response, "x-linked-size").is_some();
            if status.is_success() || (status.is_redirection() && described) {
                return Ok(response);
            }
            let next = header(&response, LOCATION.as_str()).filter(|_| status.is_redirection());
            url = next.and_then(|next| url.join(next).ok()).ok_or_else(|| self.refusal(status, file))?;
        }
        Err(Error::Hub(format!("{} redirects {file} without end; check HF_ENDPOINT and any proxy", self.origin())))
    }

    fn refusal(&self, status: StatusCode, file: &str) -> Error {
        let said = format!("{} answered {status} for {file} of {}", self.origin(), self.model);
        match status.as_u16() {
            408 | 429 | 500.. => Error::Network(said),
            401 | 403 => Error::Hub(format!("{said}; check the model's name, and HF_TOKEN if it is private or gated")),
            404 => Error::Hub(format!("{said}; check the model's name, and that it has this file")),
            _ => Error::Hub(format!("{said}; check HF_ENDPOINT and any proxy")),
        }
    }

    fn lost(&self, error: reqwest::Error) -> Error {
        // The address may be signed, and the useful cause is the innermost.
        let error = error.without_url();
        let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last().unwrap_or(&error);
        Error::Network(format!("cannot download {} from {}: {cause}", self.model, self.origin()))
    }

    fn origin(&self) -> String {
        self.endpoint.origin().ascii_serialization()
    }
}

impl Body<'_> {
    pub(super) fn next_chunk(&mut self) -> Result<Option<impl AsRef<[u8]> + use<>>, Error> {
        self.client.runtime.block_on(self.response.chunk()).map_err(|error| self.client.lost(error))
    }
}

/// Tries again, after a pause, when the network was at fault.
pub(super) fn with_retries<T>(mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    for retry in 0..TRIES - 1 {
        match attempt() {
            Err(Error::Network(_)) => std::thread::sleep(FIRST_PAUSE * 4u32.pow(retry)),
            outcome => return outcome,
        }
    }
    attempt()
}

fn http_client(settings: &Settings) -> Result<reqwest::Client, Error> {
    // An error means that a provider is installed already.
    #[allow(deprecated, reason = "the other provider, aws-lc, makes the first build much longer")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let silence = settings.var("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(DEFAULT_SILENCE_SECS), str::parse);
    let silence = silence.map_err(|_| variable("HF_HUB_DOWNLOAD_TIMEOUT", "is not a whole number of seconds"))?;
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("goppi/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .read_timeout(Duration::from_secs(silence));
    // The system's verifier reads this variable on Linux only, and only from the process.
    if let Some(path) = settings.var("SSL_CERT_FILE") {
        let pem = std::fs::read(path).map_err(|cause| variable("SSL_CERT_FILE", format!("names {path}: {cause}")))?;
        let roots = Certificate::from_pem_bundle(&pem).ok().filter(|roots| !roots.is_empty());
        let no_roots = || variable("SSL_CERT_FILE", format!("names {path}, which is not a file of PEM certificates"));
        builder = builder.tls_certs_merge(roots.ok_or_else(no_roots)?);
    }
    builder.build().map_err(|error| Error::Network(format!("cannot set up TLS: {}", error.source().unwrap_or(&error))))
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn variable(name: &'static str, problem: impl Into<String>) -> Error {
    Error::Variable { name, problem: problem.into() }
}
