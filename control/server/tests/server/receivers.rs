//! Local servers that notifications are sent to.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::fixture::eventually;

/// A certificate for `localhost`, and the configuration that serves it.
pub struct Identity {
    pub pem: String,
    config: Arc<ServerConfig>,
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

impl Identity {
    pub fn new() -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivateKeyDer::try_from(made.signing_key.serialize_der()).unwrap();
        #[expect(deprecated, reason = "it is the provider that the product uses")]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        Self { pem: made.cert.pem(), config: config.into() }
    }
}

fn secured(stream: &TcpStream, tls: Option<&Arc<ServerConfig>>) -> BufReader<Box<dyn Stream>> {
    let stream = stream.try_clone().unwrap();
    BufReader::new(match tls {
        Some(tls) => {
            Box::new(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream))
        }
        None => Box::new(stream),
    })
}

fn read_line(from: &mut impl BufRead) -> Option<String> {
    from.lines().next()?.ok()
}

/// Keeps what it is sent.
pub struct Receiver<T> {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<T>>>,
}

impl<T: Clone + Send + 'static> Receiver<T> {
    fn listen(
        address: &str,
        serve: impl Fn(TcpStream, &Mutex<Vec<T>>) -> Option<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let receiver = Self { address: listener.local_addr().unwrap(), seen: Arc::default() };
        let shared = Arc::new((serve, Arc::clone(&receiver.seen)));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = Arc::clone(&shared);
                thread::spawn(move || shared.0(stream, &shared.1));
            }
        });
        receiver
    }

    pub fn seen(&self) -> Vec<T> {
        self.seen.lock().unwrap().clone()
    }

    pub async fn await_count(&self, count: usize) -> Vec<T> {
        eventually(async || Some(self.seen()).filter(|seen| seen.len() >= count)).await
    }
}

#[derive(Clone, Debug)]
pub struct Post {
    pub at: Instant,
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Post {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Receiver<Post> {
    /// `answer` gets the number of the request, from 0, and gives a status line and any headers.
    pub fn http(
        address: &str,
        tls: Option<&Identity>,
        answer: impl Fn(usize) -> String + Send + Sync + 'static,
    ) -> Self {
        let tls = tls.map(|identity| Arc::clone(&identity.config));
        Self::listen(address, move |stream, seen| {
            let mut stream = secured(&stream, tls.as_ref());
            let line = read_line(&mut stream)?;
            let headers = std::iter::from_fn(|| {
                let line = read_line(&mut stream)?;
                line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
            });
            let headers: HashMap<_, _> = headers.collect();
            let mut body = String::new();
            let length = headers["content-length"].parse().unwrap();
            stream.by_ref().take(length).read_to_string(&mut body).ok()?;
            let mut seen = seen.lock().unwrap();
            let number = seen.len();
            seen.push(Post { at: Instant::now(), line, headers, body });
            drop(seen);
            write!(stream.get_mut(), "HTTP/1.1 {}\r\ncontent-length: 0\r\n\r\n", answer(number))
                .ok()
        })
    }

    /// On loopback, with these answers and then success.
    pub fn answering(first: &'static [&'static str]) -> Self {
        Self::http("127.0.0.1:0", None, |number| (*first.get(number).unwrap_or(&"200 OK")).into())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }
}

impl Receiver<String> {
    /// Keeps all that a client said, from its last greeting to the end of its mail. It offers
    /// STARTTLS if it has an identity, and puts its first mail off if it `is_busy`.
    pub fn smtp(tls: Option<&Identity>, is_busy: bool) -> Self {
        let tls = tls.map(|identity| Arc::clone(&identity.config));
        Self::listen("127.0.0.1:0", move |plain, seen| {
            let (mut stream, mut said) = (secured(&plain, None), String::new());
            write!(stream.get_mut(), "220 ready\r\n").ok()?;
            loop {
                let line = read_line(&mut stream)?;
                said += &format!("{line}\n");
                let answer = match line.split(' ').next()? {
                    "EHLO" if tls.is_some() => "250-hello\r\n250-STARTTLS\r\n250 AUTH PLAIN",
                    "STARTTLS" => {
                        write!(stream.get_mut(), "220 go on\r\n").ok()?;
                        (stream, said) = (secured(&plain, tls.as_ref()), "(in TLS)\n".into());
                        continue;
                    }
                    "AUTH" => "235 welcome",
                    "DATA" => {
                        write!(stream.get_mut(), "354 go on\r\n").ok()?;
                        let lines = std::iter::from_fn(|| read_line(&mut stream));
                        said.extend(lines.take_while(|line| line != ".").map(|line| line + "\n"));
                        let mut seen = seen.lock().unwrap();
                        seen.push(said.clone());
                        if is_busy && seen.len() == 1 { "451 later" } else { "250 taken" }
                    }
                    _ => "250 fine",
                };
                write!(stream.get_mut(), "{answer}\r\n").ok()?;
            }
        })
    }
}
