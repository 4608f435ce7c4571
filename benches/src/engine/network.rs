//! TCP through the egress stack, beside other user-space stacks. All of it stays in one namespace.

use std::cell::Cell;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caged::Isolation;

use crate::Options;
use crate::engine::Host;
use crate::race::{Contender, Sample, race};
use crate::report::Report;

const CLIENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/client"));
const STALLED: Duration = Duration::from_secs(10);
const MTUS: [&str; 2] = ["65520", "1500"];

/// A title, the client's name for the work, and its amount.
type Work = (String, &'static str, usize);

fn works(mib: usize, connections: usize) -> [Work; 3] {
    [
        (format!("{mib} MiB out of the sandbox"), "up", mib << 20),
        (format!("{mib} MiB into the sandbox"), "down", mib << 20),
        (format!("{connections} short connections, one at a time"), "connect", connections),
    ]
}

pub fn run(isolation: Isolation, options: &Options, report: &mut Report) -> Result<()> {
    let (host, server) = (Host::new()?, serve()?.to_string());
    let scratch = tempfile::tempdir()?;
    let client = scratch.path().join("client");
    fs::write(&client, CLIENT)?;
    fs::set_permissions(&client, Permissions::from_mode(0o755))?;

    let builder = host.engine.sandbox().isolation(isolation);
    let (builder, works, peer_mtus) = match isolation {
        Isolation::Vm => (builder.kernel(options.kernel()?).cpus(1), works(32, 100), &[][..]),
        _ => (builder, works(256, 1000), &MTUS[..]),
    };
    let sandbox = host.runtime.block_on(builder.create())?;
    host.runtime.block_on(sandbox.upload(&client, "/client"))?;

    for (title, work, amount) in works {
        let peers = peer_mtus.iter().flat_map(|mtu| [Peer::slirp4netns(mtu), Peer::pasta(mtu)]);
        let peers = peers.collect::<Result<Vec<_>>>()?;
        let args = [work, &server, &amount.to_string()];
        let mut contenders = vec![Contender::new(format!("Caged {isolation}"), || {
            let output = host.runtime.block_on(sandbox.command("/client").args(args).output())?;
            sample(&output.stdout, &output.stderr)
        })];
        contenders.extend(
            peers.iter().map(|peer| Contender::new(&peer.name, || Ok(peer.run(&client, &args)))),
        );
        let mut results = race(contenders, options.runs)?;
        let failed: Vec<_> =
            peers.iter().filter(|peer| peer.failed.get()).map(|peer| &peer.name).collect();
        results.retain(|(name, _)| !failed.contains(&name));
        report.add(format!("Network: {title}"), results);
        failed.iter().for_each(|name| {
            report.leave_out(format!("{name}, which stalled or failed at {title}"))
        });
    }
    host.runtime.block_on(sandbox.destroy())?;
    Ok(())
}

pub fn sample(stdout: &[u8], stderr: &[u8]) -> Result<Sample> {
    let nanos = String::from_utf8_lossy(stdout).trim().parse();
    let nanos = nanos.with_context(|| String::from_utf8_lossy(stderr).into_owned())?;
    Ok(Duration::from_nanos(nanos).into())
}

/// Serves one client at a time, until the process ends.
fn serve() -> Result<SocketAddr> {
    let listener = TcpListener::bind((caged_netns::PUBLIC, 0))?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        let mut buffer = vec![0; 128 << 10];
        for stream in listener.incoming() {
            // The client notices a cut answer, and says so.
            let _ = stream.and_then(|stream| answer(stream, &mut buffer));
        }
    });
    Ok(address)
}

fn answer(mut stream: TcpStream, buffer: &mut [u8]) -> std::io::Result<()> {
    // A stalled peer must not hold up the next.
    stream.set_read_timeout(Some(STALLED))?;
    stream.set_write_timeout(Some(STALLED))?;
    let mut header = [[0; 8]; 2];
    stream.read_exact(header.as_flattened_mut())?;
    let ([up, down], step) = (header.map(usize::from_le_bytes), buffer.len());
    (0..up / step).try_for_each(|_| stream.read_exact(buffer))?;
    (0..down).step_by(step).try_for_each(|sent| stream.write_all(&buffer[..step.min(down - sent)]))
}

/// Another stack, serving an empty network namespace.
struct Peer {
    name: String,
    /// What holds the namespace, and then the stack.
    processes: Vec<Child>,
    failed: Cell<bool>,
}

impl Peer {
    fn slirp4netns(mtu: &str) -> Result<Self> {
        Self::start("slirp4netns", mtu, |pid| {
            ["--configure", "--mtu", mtu, pid, "tap0"].map(String::from).into()
        })
    }

    fn pasta(mtu: &str) -> Result<Self> {
        Self::start("pasta", mtu, |pid| {
            let fixed = "--foreground --quiet --config-net --ipv4-only --runas 0 --netns-only \
                --interface nowhere --gateway 203.0.113.1 -t none -u none -T none -U none";
            let own = ["--mtu", mtu, "--netns", &format!("/proc/{pid}/ns/net")].map(String::from);
            fixed.split_whitespace().map(String::from).chain(own).collect()
        })
    }

    fn start(program: &str, mtu: &str, args: impl Fn(&str) -> Vec<String>) -> Result<Self> {
        let mut holder = Command::new("unshare");
        holder
            // pasta drops its capabilities, and then cannot open the namespace of a process with more.
            .args(["--net", "setpriv", "--bounding-set=-all", "sh", "-c", "echo; read _"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut holder = holder.spawn()?;
        holder.stdout.take().context("no output stream")?.read_exact(&mut [0])?;
        let pid = holder.id().to_string();
        let mut peer = Self {
            name: format!("{program}, MTU {mtu}"),
            processes: vec![holder],
            failed: Cell::new(false),
        };

        let stack = Command::new(program)
            .args(args(&pid))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        peer.processes.push(stack.with_context(|| format!("cannot run {program}: install it"))?);
        let has_route = |_| {
            thread::sleep(Duration::from_millis(50));
            fs::read_to_string(format!("/proc/{pid}/net/route"))
                .is_ok_and(|routes| routes.contains("\t00000000\t"))
        };
        ensure!((0..100).any(has_route), "{program} did not set up its namespace");
        Ok(peer)
    }

    /// After a failure, the samples mean nothing and the whole row is left out.
    fn run(&self, client: &Path, args: &[&str]) -> Sample {
        let attempt = || {
            let namespace = format!("--net=/proc/{}/ns/net", self.processes[0].id());
            let mut command = Command::new("timeout");
            let output =
                command.args(["20", "nsenter", &namespace]).arg(client).args(args).output();
            output.ok().and_then(|output| sample(&output.stdout, &output.stderr).ok())
        };
        let measured = if self.failed.get() { None } else { attempt() };
        self.failed.set(measured.is_none());
        measured.unwrap_or(Sample { time: Duration::MAX, phases: Vec::new(), memory_kib: None })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        for process in &mut self.processes {
            // It may have ended by itself.
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
