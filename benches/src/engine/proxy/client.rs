//! The client, which is this same program: in the sandbox and outside it. It prints nanoseconds.

use std::env;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{BLOCK_LEN, BULK_MIB, Body, CHUNKS, KEY, bulk, crypto, length_of, now};

/// As the first argument, it makes this program the client.
pub const MODE: &str = "as-proxy-client";

const CALL: &str = r#"{"model":"claude-sonnet-5-5","max_tokens":1000,"stream":true,"messages":[]}"#;

pub fn run(args: &[String]) -> Result<()> {
    let [work, protocol, name, address] = args else { bail!("the client takes four arguments") };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(env::var("SSL_CERT_FILE")?)?.flatten(),
    );
    let mut config = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.as_bytes().into()];

    let (path, body) = match work.as_str() {
        "up" => ("/up", bulk()),
        "down" => ("/down", Body::default()),
        _ => ("/v1/messages", Full::from(CALL).boxed_unsync()),
    };
    let request =
        Request::post(format!("https://{name}{path}")).header("x-api-key", env::var(KEY.0)?);
    let request = request.body(body)?;
    let measure = async {
        let began = Instant::now();
        let response = send(config, address, request).await?;
        ensure!(response.status().is_success(), "the answer was {}", response.status());
        let len = match work.as_str() {
            "up" => str::from_utf8(&response.collect().await?.to_bytes())?.parse()?,
            "down" => length_of(response.into_body()).await?,
            _ => return delays(response.into_body()).await,
        };
        ensure!(len == BULK_MIB << 20, "the body was cut");
        Ok(began.elapsed())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!("{}", runtime.block_on(measure)?.as_nanos());
    Ok(())
}

async fn send(
    config: ClientConfig,
    address: &str,
    request: Request<Body>,
) -> Result<Response<Incoming>> {
    let name = request.uri().host().context("no host")?.to_owned();
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let stream = BufReader::with_capacity(BLOCK_LEN, stream);
    let stream = TlsConnector::from(Arc::new(config)).connect(name.try_into()?, stream).await?;
    if stream.get_ref().1.alpn_protocol() == Some(b"h2") {
        let (mut sender, link) =
            http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(link);
        return Ok(sender.send_request(request).await?);
    }
    let (mut sender, link) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(link);
    Ok(sender.send_request(request).await?)
}

/// Sums how long after its stamp each chunk arrived.
async fn delays(mut body: Incoming) -> Result<Duration> {
    let (mut delays, mut text) = (Vec::new(), String::new());
    while let Some(frame) = body.frame().await {
        let arrived = now();
        text += str::from_utf8(&frame?.into_data().unwrap_or_default())?;
        while let [_, stamp, rest] = Vec::from_iter(text.splitn(3, '@'))[..] {
            delays.push(arrived.saturating_sub(Duration::from_nanos(stamp.parse()?)));
            text = rest.to_owned();
        }
    }
    ensure!(delays.len() == CHUNKS, "{} chunks arrived", delays.len());
    Ok(delays.iter().sum())
}
