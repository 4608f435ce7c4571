//! One HTTP request that the host makes for itself, under the rules for a guest.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::header::{AUTHORIZATION, HOST, USER_AGENT};
use hyper::http::request::Builder;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use url::{Position, Url};

use super::Roots;
use super::mask::Mask;
use crate::Settings;
use crate::flow::connect;

/// A request. No redirect is followed, so only its own address is ever dialled.
pub struct Errand {
    /// Where it goes: `http` or `https`.
    pub url: Url,
    /// Its method and its headers.
    pub head: Builder,
    /// What it sends.
    pub body: Bytes,
    /// A token for it, which is masked in the answer's body.
    pub bearer: Option<String>,
    /// The most bytes of that body. With zero, none are read.
    pub limit: usize,
}

impl Errand {
    /// Sends it as a guest with the policy `Full` could. A denial is
    /// [`io::ErrorKind::PermissionDenied`], and what no retry can mend [`io::ErrorKind::InvalidData`].
    pub async fn run(
        self,
        settings: Arc<Settings>,
        roots: &Roots,
    ) -> io::Result<Response<Vec<u8>>> {
        let Self { url, mut head, body, bearer, limit } = self;
        let mut mask = Mask::default();
        if let Some(token) = bearer {
            head = head.header(AUTHORIZATION, format!("Bearer {token}"));
            mask.hide(&token);
        }
        let request = head
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(USER_AGENT, concat!("caged/", env!("CARGO_PKG_VERSION")))
            .body(Full::new(body))
            .map_err(hopeless)?;

        let host = url.host_str().unwrap_or_default();
        let stream =
            connect(settings, host, url.port_or_known_default().unwrap_or_default()).await?;
        let response = if url.scheme() == "http" {
            send(stream, request, limit).await?
        } else {
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
            let tls = roots.connector(false).map_err(io::Error::other)?;
            let stream =
                tls.connect(name.map_err(hopeless)?, stream).await.map_err(io::Error::other)?;
            send(stream, request, limit).await?
        };
        Ok(response.map(|body| mask.whole(&body)))
    }
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Full<Bytes>>,
    limit: usize,
) -> io::Result<Response<Bytes>> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // When the connection ends, the request learns of it.
    let drive = async {
        drop(connection.await);
        std::future::pending().await
    };
    let exchange = async {
        let (head, body) =
            sender.send_request(request).await.map_err(io::Error::other)?.into_parts();
        let body = match limit {
            0 => Bytes::new(),
            _ => match Limited::new(body, limit).collect().await {
                Ok(body) => body.to_bytes(),
                Err(error) if error.is::<hyper::Error>() => return Err(io::Error::other(error)),
                Err(_) => return Err(hopeless(format!("its answer is over {limit} bytes"))),
            },
        };
        Ok(Response::from_parts(head, body))
    };
    tokio::select! {
        answer = exchange => answer,
        never = drive => never,
    }
}

fn hopeless(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}
