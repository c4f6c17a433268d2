//! A loopback stand-in for Open-Meteo's geocoding and forecast APIs, with their reply shapes, matching rules and
//! concurrency limit. The weather is fictional and never changes; `places.json` lists it.

mod forecast;
mod geocoding;
mod places;

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::{SocketAddr, TcpListener},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::{Query, State},
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::get,
};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};

use self::places::Place;

/// The service runs one request per address and refuses the sixth, counting those that wait.
const MAX_OPEN_REQUESTS: usize = 5;
/// How long a request runs: enough for requests that are sent together to meet the limit.
const SERVICE_TIME: Duration = Duration::from_millis(2);

type Params = BTreeMap<String, String>;
/// A reply's body, or the reason for a 400.
type Answer = Result<Value, String>;

/// A request that the stand-in has answered.
#[derive(Clone, Debug)]
pub struct Request {
    /// `/v1/search` or `/v1/forecast`.
    pub path: String,
    /// The query's parameters.
    pub params: BTreeMap<String, String>,
    /// The status of the reply.
    pub status: u16,
}

/// The running stand-in. It has its own thread, so it serves synchronous tests too, and stops when dropped.
pub struct OpenMeteo {
    address: SocketAddr,
    service: Arc<Service>,
    _stop: oneshot::Sender<()>,
}

impl OpenMeteo {
    /// Starts on a free loopback port.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let service = Arc::new(Service {
            places: places::all()?,
            geocoding: Api::new(geocoding::search),
            forecast: Api::new(forecast::forecast),
            script: Mutex::default(),
        });
        let routes = Router::new()
            .route("/v1/search", get(handle))
            .route("/v1/forecast", get(handle))
            .with_state(Arc::clone(&service));
        let (stop, stopped) = oneshot::channel::<()>();
        std::thread::Builder::new().name("open-meteo".into()).spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! {
                    served = axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).into_future() => served,
                    _ = stopped => Ok(()),
                }
            })
        })?;
        Ok(Self { address, service, _stop: stop })
    }

    /// The base address of both APIs.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The variables that point goppi's weather server here.
    pub fn env(&self) -> BTreeMap<String, String> {
        ["OPEN_METEO_BASE_URL", "OPEN_METEO_GEOCODING_URL"].map(|name| (name.into(), self.url())).into()
    }

    /// Refuses the next request with this status and reason. Several refusals are used in order.
    pub fn refuse_next(&self, status: u16, reason: &str) {
        self.service.script().refusals.push_back((status, reason.into()));
    }

    /// Reports this weather code for every place from now on.
    pub fn set_weather_code(&self, code: u8) {
        self.service.script().weather_code = Some(code);
    }

    /// The requests answered so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.service.script().requests.clone()
    }
}

struct Service {
    places: Vec<Place>,
    geocoding: Api,
    forecast: Api,
    script: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    refusals: VecDeque<(u16, String)>,
    weather_code: Option<u8>,
    requests: Vec<Request>,
}

struct Api {
    answer: fn(&Service, &Params) -> Answer,
    open: Semaphore,
    running: Semaphore,
}

impl Api {
    fn new(answer: fn(&Service, &Params) -> Answer) -> Self {
        Self { answer, open: Semaphore::new(MAX_OPEN_REQUESTS), running: Semaphore::new(1) }
    }
}

impl Service {
    fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn answer(&self, api: &Api, params: &Params) -> Result<Value, (u16, String)> {
        let _open = api.open.try_acquire().map_err(|_| (429, "Too many concurrent requests".to_owned()))?;
        let _running = api.running.acquire().await;
        tokio::time::sleep(SERVICE_TIME).await;
        let refusal = self.script().refusals.pop_front();
        refusal.map_or_else(|| (api.answer)(self, params).map_err(|reason| (400, reason)), Err)
    }
}

async fn handle(State(service): State<Arc<Service>>, uri: Uri, Query(params): Query<Params>) -> Response {
    let api = if uri.path() == "/v1/search" { &service.geocoding } else { &service.forecast };
    let (status, body) = match service.answer(api, &params).await {
        Ok(body) => (200, body),
        Err((status, reason)) => (status, json!({ "error": true, "reason": reason })),
    };
    service.script().requests.push(Request { path: uri.path().into(), params, status });
    (StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(body)).into_response()
}

/// A numeric parameter within its range. Without a `default` it is required.
fn number<T>(params: &Params, name: &str, range: std::ops::RangeInclusive<T>, default: Option<T>) -> Result<T, String>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let value = params.get(name).map_or(default, |value| value.parse().ok());
    let value = value.filter(|value| range.contains(value));
    value.ok_or_else(|| format!("Parameter {name} must be between {} and {}.", range.start(), range.end()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_sixth_open_request_is_refused_and_a_miss_has_no_results_key() {
        let stand_in = OpenMeteo::start().unwrap();
        let service = &stand_in.service;
        let params = Params::from([("name".into(), "Se".into())]);
        let _running = service.geocoding.running.acquire().await;
        let ask = || service.answer(&service.geocoding, &params);
        tokio::select! {
            biased;
            answers = async { tokio::join!(ask(), ask(), ask(), ask(), ask()) } => panic!("{answers:?} did not wait"),
            sixth = ask() => assert_eq!(sixth, Err((429, "Too many concurrent requests".into()))),
        }
        assert_eq!(geocoding::search(service, &params), Ok(json!({ "generationtime_ms": 0.2 })));
    }
}
