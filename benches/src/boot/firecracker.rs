//! Firecracker, without its jailer.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::peer::{Process, Program};
use super::{Guest, MEMORY_MIB, PATIENCE, Start};
use crate::race::Sample;

pub struct Firecracker {
    program: Program,
    version: String,
}

/// Caged asks for transparent huge pages, so Firecracker is also measured with them.
#[derive(Clone, Copy)]
pub enum Pages {
    Default,
    Transparent,
}

struct Api(BufReader<UnixStream>);

impl Firecracker {
    pub fn new(binary: &Path) -> Result<Self> {
        let program = Program::stage(binary)?;
        Ok(Self { version: program.version()?, program })
    }

    /// Older releases cannot ask for transparent huge pages.
    pub fn page_sizes(&self) -> Result<Vec<Pages>> {
        let directory = tempfile::tempdir()?;
        let (_process, mut api) = self.serve(directory.path())?;
        Ok(match api.put("machine-config", &machine(Pages::Transparent)) {
            Ok(()) => vec![Pages::Default, Pages::Transparent],
            Err(_) => vec![Pages::Default],
        })
    }

    pub fn label(&self, pages: Pages) -> String {
        match pages {
            Pages::Default => format!("Firecracker {}", self.version),
            Pages::Transparent => format!("Firecracker {}, huge pages", self.version),
        }
    }

    pub fn boot(&self, guest: &Guest, args: &str, start: Start, pages: Pages) -> Result<Sample> {
        let directory = tempfile::tempdir_in(&guest.scratch)?;
        let config = config(guest, args, pages, directory.path());
        match start {
            Start::Launch => self.launch(&config, directory.path()),
            Start::Order => self.configure_then_order(&config, directory.path()),
        }
    }

    /// The fastest way from nothing: no API server and no round trips.
    fn launch(&self, config: &Value, directory: &Path) -> Result<Sample> {
        let file = directory.join("config.json");
        fs::write(&file, config.to_string())?;
        let mut command = self.program.command();
        command.args(["--level", "Error", "--no-api", "--config-file"]).arg(file);
        let process = Process::spawn(command)?;
        let began = process.launched;
        process.measure(began)
    }

    /// Of the API, only the way in of the last request is timed.
    fn configure_then_order(&self, config: &Value, directory: &Path) -> Result<Sample> {
        let (process, mut api) = self.serve(directory)?;
        for resource in ["machine-config", "boot-source", "vsock", "entropy"] {
            api.put(resource, &config[resource])?;
        }
        api.put("drives/a", &config["drives"][0])?;
        api.put("drives/b", &config["drives"][1])?;
        let began = Instant::now();
        // The answer comes when the vCPU starts, long before the mark.
        api.put("actions", &json!({ "action_type": "InstanceStart" }))?;
        process.measure(began)
    }

    fn serve(&self, directory: &Path) -> Result<(Process, Api)> {
        let socket = directory.join("api");
        let mut command = self.program.command();
        command.args(["--level", "Error", "--api-sock"]).arg(&socket);
        let process = Process::spawn(command)?;
        loop {
            match UnixStream::connect(&socket) {
                Ok(stream) => {
                    stream.set_read_timeout(Some(PATIENCE))?;
                    return Ok((process, Api(BufReader::new(stream))));
                }
                Err(_) if process.launched.elapsed() < PATIENCE => {
                    thread::sleep(Duration::from_millis(5));
                }
                Err(error) => return Err(error).context("Firecracker's API never came up"),
            }
        }
    }
}

impl Api {
    fn put(&mut self, resource: &str, body: &Value) -> Result<()> {
        let body = body.to_string();
        let request = format!("PUT /{resource} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        self.0.get_mut().write_all((request + &body).as_bytes())?;

        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head)? > 0, "Firecracker closed its API");
        }
        let len = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let mut reason = String::new();
        self.0.by_ref().take(len.unwrap_or("0").parse()?).read_to_string(&mut reason)?;
        ensure!(head.starts_with("HTTP/1.1 204"), "Firecracker refused {resource}: {reason}");
        Ok(())
    }
}

fn machine(pages: Pages) -> Value {
    let mut machine = json!({ "vcpu_count": 1, "mem_size_mib": MEMORY_MIB });
    if let Pages::Transparent = pages {
        machine["huge_pages"] = "Transparent".into();
    }
    machine
}

fn config(guest: &Guest, kernel_args: &str, pages: Pages, directory: &Path) -> Value {
    let drive = |id: &str, image: &Path, read_only: bool| {
        json!({
            "drive_id": id,
            "path_on_host": image,
            "is_read_only": read_only,
            "is_root_device": false,
        })
    };
    json!({
        "machine-config": machine(pages),
        "boot-source": {
            "kernel_image_path": guest.kernel,
            "initrd_path": guest.initramfs,
            "boot_args": kernel_args,
        },
        "drives": [drive("a", &guest.read_only_disk, true), drive("b", &guest.writable_disk, false)],
        "vsock": { "guest_cid": 3, "uds_path": directory.join("vsock") },
        "entropy": {},
    })
}
