//! Who gets in, and what a browser may do with what it is given.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, HeaderValue, StatusCode,
        header::{HOST, ORIGIN},
        uri::Authority,
    },
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use subtle::ConstantTimeEq;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    // With `no-referrer`, a browser would also withhold the Origin of the console's own forms.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

const NO_TOKEN: &str = "Open the whole address that goppi printed. It changes each time the console starts.\n\
                        goppi가 출력한 주소 전체를 여세요. 주소는 콘솔을 시작할 때마다 바뀝니다.\n";
const FOREIGN: &str = "This request names another host, or comes from another site.\n\
                       다른 호스트를 가리키거나 다른 사이트에서 온 요청입니다.\n";

pub struct Guard {
    token: String,
    /// The host as it was given, which may be a name.
    host: String,
    ip: IpAddr,
}

impl Guard {
    pub fn new(host: &str, ip: IpAddr) -> anyhow::Result<Self> {
        let mut random = [0; 16];
        getrandom::fill(&mut random).map_err(|error| anyhow::anyhow!("the system gives no random bytes: {error}"))?;
        Ok(Self { token: hex::encode(random), host: host.to_owned(), ip })
    }

    pub fn url(&self, address: SocketAddr) -> String {
        let (token, port) = (&self.token, address.port());
        match self.host.parse::<IpAddr>() {
            Ok(ip) if ip.is_unspecified() => format!("http://localhost:{port}/{token}/"),
            Ok(_) => format!("http://{address}/{token}/"),
            Err(_) => format!("http://{}:{port}/{token}/", self.host),
        }
    }

    /// Any other name may be one that a foreign site has pointed here. The port is free to differ, as in a tunnel.
    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == self.ip || self.ip.is_unspecified(),
            Err(_) => name.eq_ignore_ascii_case("localhost") || name.eq_ignore_ascii_case(&self.host),
        }
    }

    fn is_from_here(&self, headers: &HeaderMap) -> bool {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok());
        host.is_some_and(|host| {
            self.is_own(host) && headers.get_all(ORIGIN).iter().all(|origin| *origin == format!("http://{host}"))
        })
    }
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut parts = request.uri().path().split('/').skip(1);
    let has_token = bool::from(parts.next().unwrap_or_default().as_bytes().ct_eq(guard.token.as_bytes()));
    let lacks_slash = parts.next().is_none();
    let mut response = if !guard.is_from_here(request.headers()) {
        (StatusCode::FORBIDDEN, FOREIGN).into_response()
    } else if !has_token {
        (StatusCode::FORBIDDEN, NO_TOKEN).into_response()
    } else if lacks_slash {
        Redirect::to(&format!("/{}/", guard.token)).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A guard opens no socket, and looks up no name.
    #[test]
    fn off_loopback_only_the_given_name_and_address_are_its_own() {
        let named = Guard::new("desk.example", [192, 0, 2, 1].into()).unwrap();
        assert!(["desk.example:80", "192.0.2.1:80", "localhost:9", "[::1]:9"].iter().all(|host| named.is_own(host)));
        assert!(!["other.example:80", "192.0.2.2:80", "localhost.example", ""].iter().any(|host| named.is_own(host)));
        let everywhere = Guard::new("0.0.0.0", [0, 0, 0, 0].into()).unwrap();
        assert!(everywhere.is_own("192.0.2.2:80") && !everywhere.is_own("other.example:80"));
    }
}
