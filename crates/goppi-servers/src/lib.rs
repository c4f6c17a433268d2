//! The MCP servers that come with goppi, and the transports that serve them or any other [`rmcp::ServerHandler`].
//!
//! ```no_run
//! use goppi_servers::{Builtin, Settings, serve_stdio};
//!
//! # async fn example() -> Result<(), goppi_servers::Error> {
//! let settings = Settings { data_dir: ".goppi".into(), base_dir: ".".into(), vars: Default::default() };
//! serve_stdio(Builtin::Orders.open(&settings)?).await
//! # }
//! ```

mod builtin;
mod database;
mod error;
mod folder;
mod notes;
mod orders;
mod server;
mod table;
mod text;
mod transport;
mod travel;
mod weather;

pub use builtin::{Builtin, Settings};
pub use error::Error;
pub use server::Server;
pub use transport::{HttpServer, serve_stdio};
