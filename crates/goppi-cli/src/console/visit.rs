//! One request: what it asks for, and how a page or an error is sent back.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::{HeaderValue, Method, StatusCode, header::SET_COOKIE},
    response::{Html, IntoResponse, Response},
};
use goppi::{Error, Pulse, Records};
use minijinja::{Value, context, value::Serde};
use tokio::time::Instant;

use super::{Console, words::Language};

/// The script sends the mark of the page that it has, and gets no page while that is still the latest.
const SEEN: &str = "goppi-seen";

/// Makes a response. It runs off the runtime's thread, since the store blocks.
pub type Show = fn(&Visit, &mut Records) -> Result<Response, Error>;

pub struct Visit {
    pub(super) console: Arc<Console>,
    /// Those of the address, then those of the form.
    params: Vec<(String, String)>,
    query: String,
    language: Language,
    seen: Option<String>,
    pulse: Pulse,
}

impl FromRequest<Arc<Console>> for Visit {
    type Rejection = Response;

    async fn from_request(request: Request, console: &Arc<Console>) -> Result<Self, Response> {
        console.last_visit.send_replace(Some(Instant::now()));
        let query = request.uri().query().unwrap_or_default().to_owned();
        let mut params: Vec<(String, String)> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let chosen = params.iter().rfind(|(name, _)| name == "lang").map(|(_, code)| code.as_str());
        let language = Language::of(chosen, request.headers());
        let seen = request.headers().get(SEEN).and_then(|mark| Some(mark.to_str().ok()?.to_owned()));
        if request.method() == Method::POST {
            let form = Bytes::from_request(request, &()).await.map_err(IntoResponse::into_response)?;
            params.extend(form_urlencoded::parse(&form).into_owned());
        }
        Ok(Self { console: Arc::clone(console), params, query, language, seen, pulse: Pulse::default() })
    }
}

impl Visit {
    /// The parameters with this name that are not blank.
    pub fn all(&self, name: &str) -> Vec<&str> {
        let given = self.params.iter().filter(|(given, value)| given == name && !value.trim().is_empty());
        given.map(|(_, value)| value.as_str()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    pub fn number(&self, name: &str) -> Result<Option<i64>, Error> {
        let parse = |text: &str| text.trim().parse().map_err(|_| unusable(name));
        self.get(name).map(parse).transpose()
    }

    /// Who decides, for the record.
    pub fn person(&self) -> &str {
        self.get("by").map_or(&self.console.person, str::trim)
    }

    pub async fn answer(mut self, show: Show) -> Response {
        let answering = tokio::task::spawn_blocking(move || {
            let mut response = self.try_answer(show).unwrap_or_else(|error| self.failure(&error));
            if self.get("lang").is_some() {
                response.headers_mut().insert(SET_COOKIE, HeaderValue::from_static(self.language.cookie()));
            }
            response
        });
        answering.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
    }

    fn try_answer(&mut self, show: Show) -> Result<Response, Error> {
        let mut records = Records::open(&self.console.dir)?;
        self.pulse = records.pulse()?;
        if self.seen.as_ref() == Some(&self.pulse.mark) {
            return Ok(StatusCode::NO_CONTENT.into_response());
        }
        show(self, &mut records)
    }

    /// Renders a template with `values`, and with what every page shows.
    pub fn render(&self, template: &str, values: Value) -> Response {
        let params = self.params.iter().filter(|(_, value)| !value.trim().is_empty()).cloned();
        let values = context! {
            job => self.console.job.as_str(),
            person => self.person(),
            lang => self.language.code(),
            pulse => Serde(&self.pulse),
            params => Value::from_pairs(params),
            query => self.query.as_str(),
            ..values
        };
        match self.console.templates.get_template(template).and_then(|template| template.render(values)) {
            Ok(page) => Html(page).into_response(),
            Err(error) => {
                (StatusCode::INTERNAL_SERVER_ERROR, format!("cannot show this page: {error}")).into_response()
            }
        }
    }

    pub fn failure(&self, error: &Error) -> Response {
        let status = match error {
            Error::Request { .. } => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let page = self.render("error.html", context! { message => error.to_string(), hint => error.hint() });
        (status, page).into_response()
    }
}

/// The error for a parameter that is missing or makes no sense.
pub fn unusable(name: &str) -> Error {
    Error::Request {
        message: format!("this address has no usable `{name}`"),
        hint: "follow one of the console's own links".into(),
    }
}
