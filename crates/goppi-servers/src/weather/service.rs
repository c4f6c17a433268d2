//! Requests to one of Open-Meteo's two APIs: within its limits, retried when it is busy, and with the key kept secret.

use std::{
    net::IpAddr,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use reqwest::{Client, StatusCode, Url};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    sync::{OnceCell, Semaphore},
    time::{Instant, sleep, sleep_until},
};

use crate::{Error, Settings, error::ToolError};

/// The service refuses an address's sixth open request. One is left for the user's other programs.
const MAX_OPEN_REQUESTS: usize = 4;
/// A burst and then a steady pace, which together stay under the free 600 requests a minute.
const BURST: u32 = 100;
const PACE: Duration = Duration::from_millis(125);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a throttled request is tried again: less than a client's usual minute, so that the reason gets through.
const PATIENCE: Duration = Duration::from_secs(40);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a request is sent when the network or the service fails.
const ATTEMPTS: u32 = 3;
const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_REASON_CHARS: usize = 300;

pub(super) struct Api {
    variable: &'static str,
    host: &'static str,
    path: &'static str,
}

impl Api {
    pub const FORECAST: Self = Self { variable: "OPEN_METEO_BASE_URL", host: "api.open-meteo.com", path: "/forecast" };
    pub const GEOCODING: Self =
        Self { variable: "OPEN_METEO_GEOCODING_URL", host: "geocoding-api.open-meteo.com", path: "/search" };

    fn url(&self, base: Option<&str>, paid: bool) -> Result<Url, Error> {
        let official = format!("https://{}{}", if paid { "customer-" } else { "" }, self.host);
        let url = Url::parse(base.unwrap_or(&official)).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        // The value is not quoted, since it may hold a key.
        let mut url = url.ok_or_else(|| Error::Variable {
            name: self.variable,
            problem: format!("this must be an http or https address, such as https://{}", self.host),
        })?;
        let path = url.path().trim_end_matches('/');
        let path = path.strip_suffix(self.path).unwrap_or(path);
        url.set_path(&format!("{}/v1{}", path.strip_suffix("/v1").unwrap_or(path), self.path));
        Ok(url)
    }
}

/// Why one request gave no answer.
enum Failure {
    /// A limit that lifts within a minute.
    Throttled(String),
    /// The network or the service failed.
    Transient(String),
    Final(String),
}

pub(super) struct Service {
    url: Url,
    key: Option<String>,
    client: OnceCell<Client>,
    open_requests: Semaphore,
    /// Only the free service is paced.
    pacer: Option<Pacer>,
}

impl Service {
    pub fn new(api: &Api, settings: &Settings) -> Result<Self, Error> {
        let key = settings.var("OPEN_METEO_API_KEY");
        let mut url = api.url(settings.var(api.variable), key.is_some())?;
        if let Some(key) = key {
            url.query_pairs_mut().append_pair("apikey", key);
        }
        Ok(Self {
            pacer: (url.host_str() == Some(api.host)).then(|| Pacer(Mutex::new(Instant::now()))),
            key: url.query_pairs().find(|(name, key)| name == "apikey" && !key.is_empty()).map(|(_, key)| key.into()),
            url,
            client: OnceCell::new(),
            open_requests: Semaphore::new(MAX_OPEN_REQUESTS),
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, query: &[(&str, &str)]) -> Result<T, ToolError> {
        // The place is kept through a pause, so that a busy service hears less from us.
        let _place = self.open_requests.acquire().await;
        let (started, mut pause, mut attempts) = (Instant::now(), FIRST_PAUSE, 1);
        loop {
            if let Some(pacer) = &self.pacer {
                sleep_until(pacer.book(Instant::now())).await;
            }
            let in_time = || started.elapsed() + pause < PATIENCE;
            match self.send(query).await {
                Ok(reply) => return Ok(reply),
                Err(Failure::Throttled(_)) if in_time() => {}
                Err(Failure::Transient(_)) if in_time() && attempts < ATTEMPTS => attempts += 1,
                Err(Failure::Throttled(why) | Failure::Transient(why) | Failure::Final(why)) => {
                    return Err(self.error(&why));
                }
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn send<T: DeserializeOwned>(&self, query: &[(&str, &str)]) -> Result<T, Failure> {
        let client = self.client.get_or_try_init(|| async { self.build_client() }).await.map_err(unreachable)?;
        let mut response = client.get(self.url.clone()).query(query).send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Failure::Final(format!("sent more than {} MiB", MAX_REPLY_BYTES >> 20)));
            }
        }
        if !response.status().is_success() {
            return Err(refusal(response.status(), &body));
        }
        serde_json::from_slice(&body).map_err(|error| Failure::Final(format!("sent an unexpected reply: {error}")))
    }

    /// Built on first use, since loading the system's certificates takes a while.
    fn build_client(&self) -> reqwest::Result<Client> {
        // This fails only when the program has already chosen a provider, which then serves as well.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is quick and easy to build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = Client::builder()
            .user_agent(concat!("goppi-weather/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .timeout(REQUEST_TIMEOUT);
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_local && self.url.scheme() == "http" { builder.no_proxy().tls_certs_only([]) } else { builder }.build()
    }

    /// The service may quote a key that it refuses, plainly or as it was sent.
    fn error(&self, why: &str) -> ToolError {
        let as_sent = self.url.query().into_iter().flat_map(|query| query.split('&'));
        let keys = as_sent.filter_map(|pair| pair.strip_prefix("apikey=")).chain(self.key.as_deref());
        let why = keys.filter(|key| !key.is_empty()).fold(why.to_owned(), |why, key| why.replace(key, "[key]"));
        let why: String = why.chars().take(MAX_REASON_CHARS).collect();
        ToolError(format!("Open-Meteo at {} {why}", self.url.origin().ascii_serialization()))
    }
}

fn unreachable(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    Failure::Transient(format!("could not be reached: {}", causes.last().unwrap_or(&error)))
}

fn refusal(status: StatusCode, body: &[u8]) -> Failure {
    #[derive(Deserialize)]
    struct Refusal {
        reason: String,
    }
    let reason = serde_json::from_slice(body).map(|refusal: Refusal| refusal.reason).unwrap_or_default();
    let why = format!("answered {status}. {reason}").trim_end().to_owned();
    match status {
        // There is no Retry-After; only the reason tells which limit it is.
        StatusCode::TOO_MANY_REQUESTS if reason.starts_with("Hourly") || reason.starts_with("Daily") => {
            Failure::Final(why)
        }
        StatusCode::TOO_MANY_REQUESTS => Failure::Throttled(why),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Failure::Final(format!("{why} Check OPEN_METEO_API_KEY.")),
        _ if status.is_server_error() => Failure::Transient(why),
        _ => Failure::Final(why),
    }
}

/// Holds the time by which the requests so far would all have gone at the steady pace.
struct Pacer(Mutex<Instant>);

impl Pacer {
    /// When a request that is ready `now` may go.
    fn book(&self, now: Instant) -> Instant {
        let mut paid_until = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_until = now.max(*paid_until) + PACE;
        now + (*paid_until - now).saturating_sub(PACE * BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_no_minute_holds_600_requests() {
        let start = Instant::now();
        let pacer = Pacer(Mutex::new(start));
        let times: Vec<Instant> = (0..2000).map(|_| pacer.book(start)).collect();
        assert_eq!(times[99], start);
        assert!(times.windows(600).all(|window| window[599] - window[0] > Duration::from_secs(60)));
    }

    #[test]
    fn a_key_selects_the_paid_hosts() {
        let url = |api: Api, paid| api.url(None, paid).unwrap().to_string();
        assert_eq!(url(Api::FORECAST, false), "https://api.open-meteo.com/v1/forecast");
        assert_eq!(url(Api::FORECAST, true), "https://customer-api.open-meteo.com/v1/forecast");
        assert_eq!(url(Api::GEOCODING, true), "https://customer-geocoding-api.open-meteo.com/v1/search");
    }

    #[test]
    fn a_base_address_may_hold_any_part_of_the_path() {
        for end in ["", "/", "/v1", "/v1/", "/v1/forecast", "/v1/forecast/"] {
            let url = Api::FORECAST.url(Some(&format!("http://127.0.0.1:1/om{end}")), true).unwrap();
            assert_eq!(url.as_str(), "http://127.0.0.1:1/om/v1/forecast");
        }
    }
}
