//! The settings that every HTTP client of goppi shares.

use std::{error::Error, io, net::IpAddr, time::Duration};

use reqwest::{Url, header::HeaderMap};

/// No wait that a server asks for is taken to be longer.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// A client that trusts the system's certificates, follows its proxy settings, and never sends a request again on
/// its own: whether a request may be repeated is for the caller to say.
pub fn client() -> reqwest::ClientBuilder {
    // This fails only when the program has already chosen a provider, which then serves as well.
    let _ = cryptography().install_default();
    reqwest::Client::builder()
        .user_agent(concat!("goppi/", env!("CARGO_PKG_VERSION")))
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
pub(crate) fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A [`client`] for the origin of `url` alone. Loopback skips any proxy, and the system's certificates are read only
/// if TLS may be spoken, since that takes longer than all the rest of starting.
pub(crate) fn client_for(url: &Url) -> reqwest::ClientBuilder {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_tls = |name| std::env::var(name).is_ok_and(|proxy| proxy.starts_with("https:"));
    let has_tls_proxy = !is_loopback && ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].into_iter().any(is_tls);
    let client = if is_loopback { client().no_proxy() } else { client() };
    if url.scheme() == "https" || has_tls_proxy { client } else { client.tls_certs_only([]) }
}

/// Whether a request failed because this process has no file descriptor to spare.
pub(crate) fn is_out_of_sockets(error: &reqwest::Error) -> bool {
    // WSAEMFILE and WSAENOBUFS; ENFILE and EMFILE.
    let codes = if cfg!(windows) { [10024, 10055] } else { [23, 24] };
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
        .any(|code| codes.contains(&code))
}

/// The innermost cause, which is the one that says something.
pub(crate) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    causes(error).last().unwrap_or(error)
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// The wait that a response asks for, in seconds, in milliseconds or until a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok();
    let seconds =
        |text: &str, per_second: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? / per_second).ok();
    let until = |date: &str| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    };
    let wait = header("retry-after-ms").and_then(|millis| seconds(millis, 1000.0));
    let wait = wait.or_else(|| header("retry-after").and_then(|when| seconds(when, 1.0).or_else(|| until(when))));
    wait.map(|wait| wait.min(MAX_RETRY_AFTER))
}
