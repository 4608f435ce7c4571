//! The servers that stand for the internet, and a sandbox among them.

use std::io::{BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use caged::{Engine, EngineBuilder, EventKind, Isolation, Sandbox, SandboxBuilder};
use caged_netns::{NAME_SERVER, OWN, PUBLIC};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::{RData, Record, RecordType};
use serde_json::Value;
use tempfile::TempDir;

/// Where the providers of models are, and `alias.test`.
pub const PROVIDER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);

/// What a server has seen.
#[derive(Clone, Default)]
pub struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub fn push(&self, line: impl Into<String>) {
        self.0.lock().unwrap().push(line.into());
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// Serves each connection on a thread of its own.
pub fn serve(address: impl Into<SocketAddr>, handle: impl Fn(TcpStream) + Clone + Send + 'static) {
    let listener = TcpListener::bind(address.into()).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream.unwrap()));
        }
    });
}

/// Carries bytes both ways, until the client ends.
pub fn splice(mut client: &TcpStream, mut server: &TcpStream) {
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut server, &mut client));
        let _ = std::io::copy(&mut client, &mut server);
        let _ = server.shutdown(std::net::Shutdown::Both);
    });
}

/// Reads a request's head, a byte at a time. It is empty if the connection ends first.
pub fn read_head(stream: &TcpStream) -> Vec<String> {
    let lines = BufReader::with_capacity(1, stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Answers each request with its `Host` line, and notes that.
pub fn serve_http(address: impl Into<SocketAddr>) -> Seen {
    let seen = Seen::default();
    let noted = seen.clone();
    serve(address, move |mut stream| {
        while let Some(host) =
            read_head(&stream).into_iter().find(|line| line.starts_with("Host: "))
        {
            noted.push(&host[6..]);
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{host}\n",
                host.len() + 1
            );
        }
    });
    seen
}

fn address_of(name: &str) -> Option<IpAddr> {
    match name {
        "missing.test" | "only-the-proxy-knows.test" => None,
        "loopback.test" => Some(Ipv4Addr::LOCALHOST.into()),
        "mapped.test" => Some(Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()),
        "own.test" => Some(OWN.into()),
        _ if name == "alias.test" || !name.ends_with(".test") => Some(PROVIDER.into()),
        _ => Some(PUBLIC.into()),
    }
}

fn serve_dns() -> Seen {
    let (seen, socket) = (Seen::default(), UdpSocket::bind((NAME_SERVER, 53)).unwrap());
    let noted = seen.clone();
    thread::spawn(move || {
        let mut buffer = [0; 1500];
        while let Ok((len, from)) = socket.recv_from(&mut buffer) {
            let mut reply = Message::from_vec(&buffer[..len]).unwrap().into_response();
            let query = reply.queries[0].clone();
            let name = query.name.to_ascii().trim_end_matches('.').to_owned();
            let data = match (address_of(&name), query.query_type) {
                (Some(IpAddr::V4(address)), RecordType::A) => Some(RData::A(address.into())),
                (Some(IpAddr::V6(address)), RecordType::AAAA) => Some(RData::AAAA(address.into())),
                (Some(_), RecordType::TXT) => {
                    Some(RData::TXT(TXT::try_new(["a note".as_bytes()].into_iter()).unwrap()))
                }
                (Some(_), _) => None,
                (None, _) => {
                    reply.metadata.response_code = ResponseCode::NXDomain;
                    None
                }
            };
            reply.metadata.recursion_available = true;
            reply.add_answers(data.map(|data| Record::from_rdata(query.name, 0, data)));
            noted.push(name);
            socket.send_to(&reply.to_vec().unwrap(), from).unwrap();
        }
    });
    seen
}

pub struct World {
    pub engine: Engine,
    pub lookups: Seen,
    pub home: TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::with("", |engine| engine)
    }

    pub fn with(config: &str, set: impl FnOnce(EngineBuilder) -> EngineBuilder) -> Self {
        let home = TempDir::new().unwrap();
        std::fs::write(home.path().join("config.toml"), config).unwrap();
        Self {
            engine: set(Engine::builder().home(home.path())).open().unwrap(),
            lookups: serve_dns(),
            home,
        }
    }

    pub fn sandbox(&self, isolation: Isolation) -> SandboxBuilder {
        let builder = self.engine.sandbox().isolation(isolation).cpus(1).memory_mib(256);
        // An emulated guest can be starved for longer than the default.
        builder.heartbeat_timeout(Duration::from_secs(120))
    }

    /// Destroys the sandbox, and returns the data of its finished `network` events.
    pub async fn flows(&self, sandbox: &Sandbox) -> Vec<Value> {
        sandbox.destroy().await.unwrap();
        let events = self.engine.events(sandbox.id(), 0, u32::MAX).await.unwrap();
        assert_eq!(events.iter().find(|event| event.kind == EventKind::Error), None);
        let flows = events.into_iter().filter(|event| event.kind == EventKind::Network);
        let flows = flows.inspect(|event| assert_eq!(event.source, caged::Source::Host));
        flows.map(|event| event.data).filter(|data| data["open"] == false).collect()
    }
}

/// Each denial that is no lookup, as `host:port rule`.
pub fn denials(flows: &[Value]) -> Vec<String> {
    let denied = flows.iter().filter(|flow| flow["allowed"] == false && flow["protocol"] != "dns");
    denied
        .map(|flow| format!("{}:{} {}", flow["host"], flow["port"], flow["rule"]).replace('"', ""))
        .collect()
}

/// Both outputs of a script, whatever its exit code.
pub async fn sh(sandbox: &Sandbox, script: &str) -> String {
    let output = sandbox.shell(format!("exec 2>&1; {script}")).output().await.unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// The same for Perl, in which `tcp` and `udp` connect.
pub async fn perl(sandbox: &Sandbox, script: &str) -> String {
    let output =
        sandbox.command("perl").args(["-e", &with_prelude(script)]).output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

pub fn with_prelude(script: &str) -> String {
    format!(
        "use IO::Socket::INET; $| = 1; $SIG{{PIPE}} = 'IGNORE'; sub tcp {{ IO::Socket::INET->new(shift) }}
        sub udp {{ IO::Socket::INET->new(PeerAddr => shift, Proto => 'udp') }} {script}"
    )
}
