//! The settings that every HTTP client of goppi shares.

use std::{error::Error, io, net::IpAddr};

use reqwest::Url;

/// A client that trusts the system's certificates, follows its proxy settings, and never sends a request again on
/// its own: whether a request may be repeated is for the caller to say.
pub fn client() -> reqwest::ClientBuilder {
    // This fails only when the program has already chosen a provider, which then serves as well.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
        .user_agent(concat!("goppi/", env!("CARGO_PKG_VERSION")))
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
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
