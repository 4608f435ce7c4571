//! Firecracker, without its jailer.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::peer::{Process, Program};
use super::{Extent, Guest, Machine, Monitor, PATIENCE, Start};
use crate::memory;
use crate::race::{Sample, timed};

const VSOCK: &str = "vsock";
const STATE: &str = "state";
const MEMORY: &str = "memory";

pub struct Firecracker {
    program: Rc<Program>,
    version: String,
    asks_for_huge_pages: bool,
}

struct Running {
    process: Process,
    /// Absent after a launch from a configuration file.
    api: Option<UnixStream>,
    sockets: TempDir,
}

impl Firecracker {
    /// Caged asks for transparent huge pages. Where asking matters, and the release can, a second
    /// Firecracker asks too.
    pub fn variants(binary: &Path) -> Result<Vec<Self>> {
        let program = Rc::new(Program::stage(binary)?);
        let version = program.version()?;
        let [plain, huge] = [false, true].map(|asks_for_huge_pages| Self {
            program: program.clone(),
            version: version.clone(),
            asks_for_huge_pages,
        });
        let differs = memory::huge_page_mode() == "madvise"
            && huge.serve()?.call("PUT /machine-config", &huge.machine(128, false)).is_ok();
        Ok(if differs { vec![plain, huge] } else { vec![plain] })
    }

    /// The fastest way from nothing: no API server and no round trips.
    fn launch(&self, guest: &Guest) -> Result<(Instant, Running)> {
        let sockets = tempfile::tempdir()?;
        let file = sockets.path().join("config.json");
        fs::write(&file, self.config(guest, sockets.path()).to_string())?;
        let mut command = self.program.command();
        command.args(["--level", "Error", "--no-api", "--config-file"]).arg(file);
        let process = Process::spawn(command)?;
        Ok((process.launched, Running { process, api: None, sockets }))
    }

    /// Of the API, only the way in of the last request is timed.
    fn configure_then_order(&self, guest: &Guest) -> Result<(Instant, Running)> {
        let running = self.serve()?;
        let config = self.config(guest, running.sockets.path());
        for resource in ["machine-config", "boot-source", "vsock", "entropy", "balloon"] {
            running.call(&format!("PUT /{resource}"), &config[resource])?;
        }
        running.call("PUT /drives/a", &config["drives"][0])?;
        running.call("PUT /drives/b", &config["drives"][1])?;
        let began = Instant::now();
        // The answer comes when the vCPU starts, long before the mark.
        running.call("PUT /actions", &json!({ "action_type": "InstanceStart" }))?;
        Ok((began, running))
    }

    fn serve(&self) -> Result<Running> {
        let sockets = tempfile::tempdir()?;
        let socket = sockets.path().join("api");
        let mut command = self.program.command();
        command.args(["--level", "Error", "--api-sock"]).arg(&socket);
        let process = Process::spawn(command)?;
        loop {
            match connect(&socket) {
                Ok(api) => {
                    let running = Running { process, api: Some(api), sockets };
                    // Once it answers, its start-up is over.
                    return running.call("GET /", &Value::Null).map(|()| running);
                }
                Err(_) if process.launched.elapsed() < PATIENCE => {
                    thread::sleep(Duration::from_millis(5));
                }
                Err(error) => return Err(error).context("Firecracker's API never came up"),
            }
        }
    }

    fn machine(&self, memory_mib: u32, tracks_changes: bool) -> Value {
        let mut machine = json!({
            "vcpu_count": 1,
            "mem_size_mib": memory_mib,
            "track_dirty_pages": tracks_changes,
        });
        if self.asks_for_huge_pages {
            machine["huge_pages"] = "Transparent".into();
        }
        machine
    }

    fn config(&self, guest: &Guest, sockets: &Path) -> Value {
        let drive = |id: &str, image: &Path, read_only: bool| {
            json!({
                "drive_id": id,
                "path_on_host": image,
                "is_read_only": read_only,
                "is_root_device": false,
            })
        };
        json!({
            "machine-config": self.machine(guest.memory_mib, guest.tracks_changes),
            "boot-source": {
                "kernel_image_path": guest.kernel,
                "initrd_path": guest.initramfs,
                "boot_args": guest.kernel_args,
            },
            "drives": [drive("a", &guest.read_only_disk, true), drive("b", &guest.writable_disk, false)],
            "vsock": { "guest_cid": 3, "uds_path": sockets.join(VSOCK) },
            "entropy": {},
            "balloon": { "amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true },
        })
    }
}

impl Monitor for Firecracker {
    fn label(&self) -> String {
        let pages = if self.asks_for_huge_pages { ", huge pages" } else { "" };
        format!("Firecracker {}{pages}", self.version)
    }

    fn boot(&self, guest: &Guest, start: Start) -> Result<(Sample, Box<dyn Machine>)> {
        let (began, mut running) = match start {
            Start::Launch => self.launch(guest)?,
            Start::Order => self.configure_then_order(guest)?,
        };
        Ok((running.process.measure(began)?, Box::new(running)))
    }

    fn restore(&self, _: &Guest, folder: &Path) -> Result<Sample> {
        let mut running = self.serve()?;
        let order = json!({
            "snapshot_path": folder.join(STATE),
            "mem_backend": { "backend_type": "File", "backend_path": folder.join(MEMORY) },
            "vsock_override": { "uds_path": running.sockets.path().join(VSOCK) },
            "resume_vm": true,
        });
        let began = Instant::now();
        // The mark may come before the answer, so the clock does not wait for that.
        running.send("PUT /snapshot/load", &order)?;
        running.process.measure(began)
    }
}

impl Running {
    fn api(&self) -> Result<&UnixStream> {
        self.api.as_ref().context("this Firecracker has no API")
    }

    fn send(&self, request: &str, body: &Value) -> Result<()> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let message = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        Ok(self.api()?.write_all(message.as_bytes())?)
    }

    fn call(&self, request: &str, body: &Value) -> Result<()> {
        self.send(request, body)?;
        let (mut answer, mut head) = (BufReader::new(self.api()?), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(answer.read_line(&mut head)? > 0, "Firecracker closed its API");
        }
        let len = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let mut reason = String::new();
        answer.take(len.unwrap_or("0").parse()?).read_to_string(&mut reason)?;
        ensure!(head.starts_with("HTTP/1.1 2"), "Firecracker refused {request}: {reason}");
        Ok(())
    }
}

impl Machine for Running {
    fn connect(&self, port: u32) -> Result<UnixStream> {
        let mut stream = connect(&self.sockets.path().join(VSOCK))?;
        stream.write_all(format!("CONNECT {port}\n").as_bytes())?;
        // The worker says nothing before its order, so the buffer swallows nothing.
        let mut answer = String::new();
        BufReader::new(&stream).read_line(&mut answer)?;
        ensure!(answer.starts_with("OK "), "the guest refused vsock port {port}");
        Ok(stream)
    }

    fn snapshot(&self, extent: Extent, folder: &Path) -> Result<Sample> {
        let order = json!({
            "snapshot_type": match extent {
                Extent::Whole => "Full",
                Extent::Changes => "Diff",
            },
            "snapshot_path": folder.join(STATE),
            "mem_file_path": folder.join(MEMORY),
        });
        self.call("PATCH /vm", &json!({ "state": "Paused" }))?;
        // Its pause and its resume are left out, since their requests would count against it.
        let sample = timed(|| self.call("PUT /snapshot/create", &order))?;
        self.call("PATCH /vm", &json!({ "state": "Resumed" })).map(|()| sample)
    }
}

fn connect(socket: &Path) -> Result<UnixStream> {
    let stream = UnixStream::connect(socket)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}
