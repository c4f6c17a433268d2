//! The URL in `store`: which server, and how its certificate is checked.

use std::{
    fmt,
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::{
    Config,
    config::{Host, SslMode},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::Vars;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A server that has said nothing for this long is taken to be gone.
const SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(in crate::store) struct Address {
    pub(super) config: Config,
    authority: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Address {
    /// An error never quotes the URL, which may hold a password.
    pub fn parse(url: &str, job_dir: &Path, vars: &Vars) -> Result<Self, String> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            return Err("it does not begin with postgres://".into());
        }
        // The driver leaves these to its caller.
        let (server, query) = url.split_once('?').unwrap_or((url, ""));
        // Otherwise a part of the password would be taken for a host or a setting, and named as one.
        if server.matches('@').count() > 1 || query.contains('@') {
            return Err("it has an `@` or a `?` in its password or its settings".into());
        }
        let (mut mode, mut authority, mut certificate, mut key, mut rest) = (None, None, None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let file = || Some(job_dir.join(&*percent_encoding::percent_decode_str(value).decode_utf8_lossy()));
            match (name, value) {
                ("sslmode", "disable") => mode = Some(SslMode::Disable),
                ("sslmode", "allow" | "prefer") => mode = Some(SslMode::Prefer),
                ("sslmode", "require" | "verify-ca" | "verify-full") => mode = Some(SslMode::Require),
                ("sslrootcert", "system") => mode = mode.or(Some(SslMode::Require)),
                ("sslrootcert", _) => authority = file(),
                ("sslcert", _) => certificate = file(),
                ("sslkey", _) => key = file(),
                _ => rest.push(pair),
            }
        }
        let mut config: Config =
            format!("{server}?{}", rest.join("&")).parse().map_err(|error| super::explain(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err("it names no host".into());
        }
        let is_near = config.get_hosts().iter().all(is_this_machine)
            && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
            && authority.is_none();
        config.ssl_mode(mode.unwrap_or(if is_near { SslMode::Disable } else { SslMode::Require }));
        if let Some(password) = vars.get("PGPASSWORD").filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("goppi");
        }
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.tcp_user_timeout(SILENCE).keepalives_idle(SILENCE / 3).keepalives_interval(SILENCE / 6);
        Ok(Self { config, authority, certificate, key })
    }

    /// Whenever TLS is spoken, the server's certificate and name are checked.
    pub(super) fn tls(&self) -> Result<MakeRustlsConnect, String> {
        let unusable = |error: rustls::Error| error.to_string();
        let builder = ClientConfig::builder_with_provider(Arc::new(crate::http::cryptography()));
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let mut roots = RootCertStore::empty();
        let builder = match &self.authority {
            _ if self.config.get_ssl_mode() == SslMode::Disable => builder.with_root_certificates(roots),
            Some(file) => {
                roots.add_parsable_certificates(certificates(file)?);
                builder.with_root_certificates(roots)
            }
            None => builder.with_platform_verifier().map_err(unusable)?,
        };
        let mut config = match self.certificate.as_ref().zip(self.key.as_ref()) {
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).map_err(|error| format!("{}: {error}", key.display()))?;
                builder.with_client_auth_cert(certificates(certificate)?, key).map_err(unusable)?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| format!("{}: {error}", file.display()))
}

fn is_this_machine(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

/// Its hosts and ports.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = self.config.get_ports().iter().chain(std::iter::repeat(&5432));
        let shown = self.config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{name}:{port}"),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        f.write_str(&shown.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_on_another_machine_needs_tls_unless_the_url_says_otherwise() {
        for (url, expected) in [
            ("postgres://db.example/jobs", SslMode::Require),
            ("postgres://localhost,db.example/jobs", SslMode::Require),
            ("postgres://localhost/jobs?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://db.example/jobs?sslmode=disable", SslMode::Disable),
            ("postgresql://user:secret@127.0.0.1:5433/jobs", SslMode::Disable),
            ("postgres://localhost/jobs?sslmode=verify-full&connect_timeout=3", SslMode::Require),
            ("postgres://localhost/jobs?sslrootcert=ca.pem", SslMode::Require),
        ] {
            let address = Address::parse(url, Path::new(""), &Vars::default()).unwrap();
            assert_eq!(address.config.get_ssl_mode(), expected, "{url}");
        }
    }
}
