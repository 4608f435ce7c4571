//! The server: a model that stamps each chunk with the time, and a source and a sink of bytes.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::{BLOCK_LEN, BULK, Body, CHUNKS, KEY, METERED, bulk, crypto, length_of, now};

/// Each chunk finds the proxy idle, as a model's does.
const PAUSE: Duration = Duration::from_millis(1);

/// Returns where it listens, and its root certificate.
pub async fn serve() -> Result<(SocketAddr, String)> {
    let mut root = CertificateParams::default();
    root.distinguished_name.push(DnType::CommonName, "Benchmark CA");
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let (root, key) =
        (CertifiedIssuer::self_signed(root, KeyPair::generate()?)?, KeyPair::generate()?);
    let leaf = CertificateParams::new([METERED, BULK].map(String::from))?.signed_by(&key, &root)?;
    let mut config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![leaf.into()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )?;
    config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];

    let listener = TcpListener::bind((caged_netns::PUBLIC, 0)).await?;
    let (address, tls) = (listener.local_addr()?, TlsAcceptor::from(std::sync::Arc::new(config)));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            // The client notices a failure, and says so.
            tokio::spawn(converse(stream, tls.clone()));
        }
    });
    Ok((address, root.pem()))
}

async fn converse(stream: TcpStream, tls: TlsAcceptor) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = tls.accept(BufReader::with_capacity(BLOCK_LEN, stream)).await?;
    let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let (stream, service) = (TokioIo::new(stream), service_fn(answer));
    if is_h2 {
        Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?)
    } else {
        Ok(http1::Builder::new().serve_connection(stream, service).await?)
    }
}

async fn answer(request: Request<Incoming>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    ensure!(head.headers.get("x-api-key").is_some_and(|key| key == KEY.1), "the key is wrong");
    let received = length_of(body).await?;
    Ok(match head.uri.path() {
        "/down" => Response::new(bulk()),
        "/up" => Response::new(Full::from(received.to_string()).boxed_unsync()),
        _ => Response::builder().header("content-type", "text/event-stream").body(events())?,
    })
}

fn events() -> Body {
    let opening = [
        json!({"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 1}}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
    ];
    let chunks = stream::iter(0..CHUNKS).then(async |_| {
        tokio::time::sleep(PAUSE).await;
        let text = format!("@{}@", now().as_nanos());
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
    });
    let closing = [
        json!({"type": "message_delta", "delta": {}, "usage": {"output_tokens": CHUNKS}}),
        json!({"type": "message_stop"}),
    ];
    let frame = |event: Value| {
        let name = event["type"].as_str().unwrap_or_default();
        Ok(Frame::data(format!("event: {name}\ndata: {event}\n\n").into()))
    };
    let all = stream::iter(opening).chain(chunks).chain(stream::iter(closing));
    StreamBody::new(all.map(frame)).boxed_unsync()
}
