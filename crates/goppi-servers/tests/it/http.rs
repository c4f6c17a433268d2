//! The Streamable HTTP transport, on loopback.

use goppi_servers::{Builtin, Error, HttpServer};
use rmcp::{
    model::ProtocolVersion,
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use serde_json::json;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::support::{Client, assert_says, settings};

fn serve(address: &str, token: Option<&str>) -> (String, CancellationToken, JoinHandle<Result<(), Error>>) {
    let travel = Builtin::Travel.open(&settings("unused".as_ref(), &[])).unwrap();
    let server = HttpServer::bind(address, token.map(String::from)).unwrap();
    let shutdown = CancellationToken::new();
    (server.url(), shutdown.clone(), tokio::spawn(server.serve(travel, shutdown)))
}

fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "no TLS is used, but reqwest asks for a provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

async fn status(url: &str, header: (&str, &str)) -> u16 {
    let request = http().post(url).header("accept", "application/json, text/event-stream").header(header.0, header.1);
    request.json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" })).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn every_revision_is_served_until_shutdown() {
    let (url, shutdown, serving) = serve("0", Some("s3cret"));
    assert!(url.starts_with("http://127.0.0.1:") && url.ends_with("/mcp"), "{url}");
    let mut still_connected = Vec::new();
    for revision in ProtocolVersion::KNOWN_VERSIONS {
        let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).auth_header("s3cret");
        let travel = Client::connect(StreamableHttpClientTransport::with_client(http(), config), revision).await;
        assert_eq!(travel.call("find_products", json!({ "region": "부산" })).await.unwrap()["total"], 1);
        assert_eq!(travel.peer.list_all_resources().await.unwrap().len(), 6);
        still_connected.push(travel);
    }
    shutdown.cancel();
    serving.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let (url, ..) = serve("localhost:0", None);
    assert_eq!(status(&url, ("origin", url.trim_end_matches("/mcp"))).await, 200);
    assert_eq!(status(&url, ("host", "localhost")).await, 200);
    assert_eq!(status(&url, ("host", "other.example")).await, 403);
    for origin in ["http://other.example", "http://localhost:1", "null"] {
        assert_eq!(status(&url, ("origin", origin)).await, 403, "{origin}");
    }
}

#[tokio::test]
async fn only_the_whole_token_is_accepted() {
    let (url, ..) = serve("0", Some("s3cret"));
    assert_eq!(status(&url, ("authorization", "bearer s3cret")).await, 200);
    assert_eq!(status(&url, ("x-nothing", "1")).await, 401);
    for wrong in ["Bearer s3cre", "Bearer s3crets", "Bearer", "Basic s3cret", "s3cret"] {
        assert_eq!(status(&url, ("authorization", wrong)).await, 401, "{wrong}");
    }
}

#[test]
fn bad_addresses_and_tokens_are_refused() {
    assert!(matches!(HttpServer::bind("0", Some(String::new())), Err(Error::BadToken)));
    for address in ["", "localhost", "70000", "http://127.0.0.1:8000/mcp"] {
        assert_says(HttpServer::bind(address, None).unwrap_err(), "the port is not a number");
    }
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    assert_says(HttpServer::bind(&taken.local_addr().unwrap().to_string(), None).unwrap_err(), "give a free port");
}
