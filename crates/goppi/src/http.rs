//! The settings that every HTTP client of goppi shares.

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
