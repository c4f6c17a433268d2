//! A server's login on disk, under `.goppi/logins`.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use reqwest::Url;
use reqwest::header::HeaderValue;
use rmcp::transport::auth::{AuthError, AuthorizationMetadata, StoredCredentials};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// What one issuer granted for one server. Its client and tokens are never shown to another issuer.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    /// The server, as it was named to the issuer.
    pub resource: String,
    pub issuer: AuthorizationMetadata,
    pub client_secret: Option<String>,
    pub credentials: StoredCredentials,
}

impl Grant {
    /// The token endpoint's answer, with the field names of RFC 6749.
    pub fn token_response(&self) -> Value {
        serde_json::to_value(&self.credentials.token_response).unwrap_or_default()
    }

    pub fn header(&self) -> Option<HeaderValue> {
        let mut header: HeaderValue =
            format!("Bearer {}", self.token_response()["access_token"].as_str()?).parse().ok()?;
        header.set_sensitive(true);
        Some(header)
    }
}

/// Files are named by the server's address, so that a token never follows a name to another server.
pub struct Store {
    folder: PathBuf,
    stem: String,
}

impl Store {
    pub fn new(state_dir: &Path, url: &Url) -> Self {
        Self { folder: state_dir.join("logins"), stem: hex::encode(&Sha256::digest(url.as_str())[..16]) }
    }

    /// A damaged file is no login; the next one replaces it.
    pub fn grant(&self) -> Option<Grant> {
        serde_json::from_slice(&std::fs::read(self.path("json")).ok()?).ok()
    }

    pub fn save_grant(&self, grant: &Grant) -> Result<(), AuthError> {
        self.write("json", &serde_json::to_vec(grant).map_err(failed)?).map_err(failed)
    }

    /// The `WWW-Authenticate` header of the server's latest refusal.
    pub fn challenge(&self) -> Option<String> {
        std::fs::read_to_string(self.path("challenge")).ok()
    }

    pub fn save_challenge(&self, challenge: &str) -> std::io::Result<()> {
        if self.challenge().as_deref() == Some(challenge) {
            Ok(())
        } else {
            self.write("challenge", challenge.as_bytes())
        }
    }

    /// Keeps other processes from changing the grant until the file is dropped.
    pub async fn lock(&self) -> Result<File, AuthError> {
        std::fs::create_dir_all(&self.folder).map_err(failed)?;
        let file = File::create(self.path("lock")).map_err(failed)?;
        tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await.map_err(failed)?.map_err(failed)
    }

    fn path(&self, extension: &str) -> PathBuf {
        self.folder.join(&self.stem).with_extension(extension)
    }

    /// A temporary file is created for its owner alone, and stays so when it is renamed.
    fn write(&self, extension: &str, bytes: &[u8]) -> std::io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(self.path(extension))?;
        Ok(())
    }
}

fn failed(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}
