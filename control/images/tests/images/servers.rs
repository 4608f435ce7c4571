//! Registries on loopback: Debian's, and hand-made ones for what it cannot be made to do.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::fixture::{Fixture, eventually};

/// Nothing listens on port 1, and no test is handed it.
pub fn closed_port() -> String {
    "127.0.0.1:1".into()
}

pub struct Registry {
    pub address: String,
    process: Child,
}

impl Registry {
    /// All of a fixture's registries share their content. `http` and `auth` are the sections of
    /// that name in its configuration.
    pub fn start(fixture: &Fixture, mut http: Value, auth: Option<Value>) -> Self {
        http["addr"] = "127.0.0.1:0".into();
        let storage = json!({"filesystem": {"rootdirectory": fixture.path("registry")}});
        let mut config = json!({"version": "0.1", "storage": storage, "http": http});
        if let Some(auth) = auth {
            config["auth"] = auth;
        }
        let (config_file, log) = (fixture.path("registry.yml"), fixture.path("registry.log"));
        fs::write(&config_file, config.to_string()).unwrap();
        let output = fs::File::create(&log).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config_file).stdout(output.try_clone().unwrap()).stderr(output);
        let process = command.spawn().expect("docker-registry is installed");
        let mut registry = Self { address: String::new(), process };

        let address = || {
            let log = fs::read_to_string(&log).unwrap();
            Some(log.split_once("listening on ")?.1.split_once(['"', ','])?.0.to_owned())
        };
        eventually("the registry", || address().is_some());
        registry.address = address().unwrap();
        registry
    }

    /// Pushes the fixture's `layout`, with skopeo's `options`.
    pub fn push(&self, fixture: &Fixture, options: &str, name: &str) -> String {
        let reference = format!("{}/{name}", self.address);
        skopeo(fixture, &format!("{options} oci:layout docker://{reference}"));
        reference
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

pub fn skopeo(fixture: &Fixture, arguments: &str) {
    // Its own environment keeps it from the host's proxies and logins.
    let skopeo = r#"env -i PATH="$PATH" HOME="$PWD" XDG_RUNTIME_DIR="$PWD" skopeo"#;
    fixture.sh(&format!("{skopeo} --insecure-policy copy --dest-tls-verify=false {arguments}"));
}

/// Gives `answer` the head of each request, and returns the address. Lasts as long as the process.
pub fn serve(answer: impl Fn(&str, &mut TcpStream) -> io::Result<()> + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let handle = move |mut client: TcpStream| {
        let mut request = BufReader::new(client.try_clone()?);
        // Hang up on TLS, which has no lines to wait for.
        if !request.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return Ok(());
        }
        let lines = request.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        answer(&lines.collect::<Vec<_>>().join("\n"), &mut client)
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(handle(client))));
    address
}

/// `status` may go on with header lines.
pub fn respond(client: &mut TcpStream, status: &str, body: &[u8]) -> io::Result<()> {
    let length = body.len();
    write!(client, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n")?;
    client.write_all(body)
}
