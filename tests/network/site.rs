//! A web site with TLS, which repeats to its clients what they sent.

use std::convert::Infallible;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::http::request::Parts;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::world::Seen;

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// The names in its certificate.
const NAMES: [&str; 5] = ["abrupt.test", "api.test", "git.test", "old.test", "other.test"];

/// What `/git` wants: `x-access-token`, a colon and [`TOKEN`], in Base64.
pub const BASIC: &str = "Basic eC1hY2Nlc3MtdG9rZW46bWFkZS11cC10b2tlbg==";
pub const TOKEN: &str = "made-up-token";

#[derive(Clone)]
pub struct Site {
    /// Each request's line and headers, and the start of its body.
    pub requests: Seen,
    /// The peer of each connection.
    pub connections: Seen,
    /// Holds `root.pem`, and the repositories under `/git`.
    folder: Arc<TempDir>,
}

impl Site {
    /// It speaks HTTP/2 too, except as `old.test`, or as `abrupt.test`, which never ends TLS.
    pub async fn serve(address: impl Into<SocketAddr>) -> Self {
        let folder = Arc::new(TempDir::new().unwrap());
        let site = Self { requests: Seen::default(), connections: Seen::default(), folder };
        let (listener, config) = (TcpListener::bind(address.into()).await.unwrap(), site.tls());
        let served = site.clone();
        tokio::spawn(async move {
            while let Ok((stream, peer)) = listener.accept().await {
                served.connections.push(peer.to_string());
                tokio::spawn(served.clone().converse(stream, config.clone()));
            }
        });
        site
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn root(&self) -> PathBuf {
        self.folder().join("root.pem")
    }

    fn tls(&self) -> ServerConfig {
        let mut root = CertificateParams::default();
        root.distinguished_name.push(DnType::CommonName, "The site's CA");
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(self.root(), root.pem()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(NAMES.map(String::from)).unwrap().signed_by(&key, &root);
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        #[expect(deprecated, reason = "it is the provider that the product uses")]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        config.with_single_cert(vec![leaf.unwrap().into()], key.into()).unwrap()
    }

    async fn converse(self, stream: tokio::net::TcpStream, mut config: ServerConfig) -> Option<()> {
        let start = tokio_rustls::LazyConfigAcceptor::new(Default::default(), stream).await.ok()?;
        if start
            .client_hello()
            .server_name()
            .is_none_or(|it| !["abrupt.test", "old.test"].contains(&it))
        {
            config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        }
        let mut stream = start.into_stream(config.into()).await.ok()?;
        if stream.get_ref().1.server_name() == Some("abrupt.test") {
            BufReader::new(&mut stream).read_line(&mut String::new()).await.ok()?;
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nunframed").await.ok()?;
            return stream.flush().await.ok();
        }
        let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        let (stream, service) =
            (TokioIo::new(stream), service_fn(move |it| self.clone().answer(it)));
        if is_h2 {
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await.ok()
        } else {
            http1::Builder::new().serve_connection(stream, service).with_upgrades().await.ok()
        }
    }

    async fn answer(self, mut request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, mut body) = request.into_parts();
        if head.uri.path() == "/mirror" {
            let frames = stream::poll_fn(move |context| {
                hyper::body::Body::poll_frame(std::pin::Pin::new(&mut body), context)
            });
            let frames = frames.filter_map(async |frame| frame.ok().map(Ok));
            return Ok(Response::new(StreamBody::new(frames).boxed_unsync()));
        }
        let body = body.collect().await?;
        let (trailers, body) = (body.trailers().cloned().unwrap_or_default(), body.to_bytes());
        let mut text = format!("{} {} {:?}\n", head.method, head.uri, head.version);
        for (name, value) in head.headers.iter().chain(&trailers) {
            text += &format!("{name}: {}\n", value.to_str().unwrap());
        }
        text += &String::from_utf8_lossy(&body[..body.len().min(200)]);
        self.requests.push(&text);

        let credential = head.headers.get("authorization").cloned().unwrap_or(0.into());
        let response = Response::builder().header("x-echo", &credential);
        let response = match head.uri.path() {
            "/drip" => {
                let bytes =
                    text.into_bytes().into_iter().map(|byte| Frame::data(vec![byte].into()));
                let trailers = HeaderMap::from_iter([("x-last".try_into().unwrap(), credential)]);
                let frames = stream::iter(bytes.chain([Frame::trailers(trailers)]).map(Ok));
                response.header("trailer", "x-last").body(StreamBody::new(frames).boxed_unsync())
            }
            "/gzip" => {
                let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                packer.write_all(text.as_bytes()).unwrap();
                response.header("content-encoding", "gzip").body(full(packer.finish().unwrap()))
            }
            "/odd" => response.header("content-encoding", "odd").body(full(text)),
            "/socket" => {
                tokio::spawn(answer_socket(upgrade, credential.as_bytes().to_vec()));
                let response = response.status(101).header("connection", "upgrade");
                response.header("upgrade", "websocket").body(full(""))
            }
            path if path.starts_with("/git/") && credential != BASIC => {
                response.status(401).header("www-authenticate", "Basic realm=git").body(full(""))
            }
            path if path.starts_with("/git/") => {
                return Ok(tokio::task::spawn_blocking(move || self.git(&head, &body))
                    .await
                    .unwrap());
            }
            _ => response.body(full(text)),
        };
        Ok(response.unwrap())
    }

    /// Runs git's own server, as CGI.
    fn git(&self, head: &Parts, body: &[u8]) -> Response<Body> {
        let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(body).and_then(|()| std::io::Seek::rewind(&mut input)).unwrap();
        let mut git = Command::new("git");
        git.arg("http-backend").env("GIT_PROJECT_ROOT", self.folder()).envs([
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("REMOTE_USER", "test"),
            ("REQUEST_METHOD", head.method.as_str()),
            ("PATH_INFO", &head.uri.path()["/git".len()..]),
            ("QUERY_STRING", head.uri.query().unwrap_or_default()),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        let output = git.stdin(input).stderr(Stdio::inherit()).output().unwrap().stdout;
        let end = output.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        let fields =
            str::from_utf8(&output[..end]).unwrap().lines().flat_map(|it| it.split_once(": "));
        let response =
            fields.fold(Response::builder(), |response, (name, it)| response.header(name, it));
        response.body(full(output[end + 4..].to_vec())).unwrap()
    }
}

/// Waits for an empty message, then answers in two fragments that split the credential.
async fn answer_socket(upgrade: hyper::upgrade::OnUpgrade, credential: Vec<u8>) {
    let mut socket = TokioIo::new(upgrade.await.unwrap());
    socket.read_exact(&mut [0; 6]).await.unwrap();
    let (start, end) = credential.split_at(credential.len() - 4);
    for (first, part) in [(0x01, start), (0x80, end)] {
        socket.write_all(&[&[first, part.len().try_into().unwrap()], part].concat()).await.unwrap();
    }
    socket.shutdown().await.unwrap();
}

fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}
