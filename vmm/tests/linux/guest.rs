//! Boots Linux with the test init, and talks to it.

use std::env;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use caged_vmm::{Vm, VmBuilder, VmRestorer};

/// Only a hang takes this long, even under an emulator.
const PATIENCE: Duration = Duration::from_secs(120);
const CONTROL_PORT: u32 = 1;
pub const ECHO_PORT: u32 = 7;

pub struct Guest {
    pub vm: Vm,
    pub control: UnixStream,
}

pub fn kernel_path() -> PathBuf {
    env::var_os("CAGED_TEST_KERNEL").expect("CAGED_TEST_KERNEL must name a vmlinux").into()
}

pub fn builder() -> VmBuilder {
    Vm::builder(File::open(kernel_path()).unwrap())
}

pub fn file_with(content: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    file
}

pub fn stream_pair() -> (UnixStream, UnixStream) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    ours.set_write_timeout(Some(PATIENCE)).unwrap();
    (ours, theirs)
}

/// Bytes in which a misplaced or repeated piece shows.
pub fn pattern(seed: u32, len: usize) -> Vec<u8> {
    let words = (0..).map(|index: u32| (index ^ seed << 24).wrapping_mul(0x9e37_79b1));
    words.flat_map(u32::to_le_bytes).take(len).collect()
}

impl Guest {
    pub fn boot(builder: VmBuilder) -> Self {
        caged_vmm::probe().unwrap();
        let (control, theirs) = stream_pair();
        let initramfs = file_with(&caged_images::initramfs(caged_test_guest::INIT));
        let vm = builder.initramfs(initramfs).vsock_accept(CONTROL_PORT, theirs).boot().unwrap();
        Self { vm, control }
    }

    pub fn restore(restorer: VmRestorer) -> Self {
        let (control, theirs) = stream_pair();
        Self { vm: restorer.vsock_accept(CONTROL_PORT, theirs).restore().unwrap(), control }
    }

    pub fn send(&self, command: &str) {
        (&self.control).write_all(format!("{command}\n").as_bytes()).unwrap();
    }

    pub fn answer(&self) -> Result<Vec<u8>, String> {
        let read = |bytes: &mut [u8]| {
            if let Err(error) = (&self.control).read_exact(bytes) {
                panic!("no answer: {error}; {:?}\n{}", self.vm.exit(), self.console());
            }
        };
        let mut header = [0; 5];
        read(&mut header);
        let [ok, len @ ..] = header;
        let mut answer = vec![0; u32::from_le_bytes(len) as usize];
        read(&mut answer);
        if ok == 1 { Ok(answer) } else { Err(String::from_utf8(answer).unwrap()) }
    }

    pub fn ask(&self, command: &str) -> Result<Vec<u8>, String> {
        self.send(command);
        self.answer()
    }

    pub fn text(&self, command: &str) -> String {
        String::from_utf8(self.ask(command).unwrap()).unwrap().trim().to_owned()
    }

    pub fn read(&self, path: &str, offset: usize, len: usize) -> Vec<u8> {
        self.ask(&format!("read {path} {offset} {len}")).unwrap()
    }

    pub fn write(&self, path: &str, offset: usize, data: &[u8]) -> Result<(), String> {
        self.send(&format!("write {path} {offset} {}", data.len()));
        (&self.control).write_all(data).unwrap();
        self.answer().map(drop)
    }

    /// Connects to `port` once the init is known to listen.
    pub fn connect(&self, port: u32) -> UnixStream {
        self.text("time");
        let (ours, theirs) = stream_pair();
        self.vm.vsock_connect(port, theirs).unwrap();
        ours
    }

    pub fn console(&self) -> String {
        String::from_utf8_lossy(&self.vm.console()).into_owned()
    }
}
