//! An init that does the host's orders, one to a vsock connection. It records nothing.
//!
//! An order is a verb, a space, an argument and a NUL. Its answer is any text of an error, and a NUL.

mod sys;

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt, chroot};
use std::process::{Command, Stdio};

use sys::{MS_NOATIME, MS_RDONLY, VsockListener, mount};

const PORT: u32 = 1;
const MARK: u8 = 0x06;
const MIB: usize = 1 << 20;
const PAGE: usize = 4096;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Direct I/O needs an aligned buffer.
#[repr(align(4096))]
struct Buffer([u8; MIB]);

struct Worker {
    buffer: Buffer,
    touched: Vec<u8>,
}

fn main() -> Result {
    mount(c"dev", c"/dev", c"devtmpfs", 0, c"")?;
    let listener = VsockListener::bind(PORT)?;
    let mut worker = Worker { buffer: Buffer([1; MIB]), touched: Vec::new() };
    mark()?;
    loop {
        let mut host = listener.accept()?;
        let mut order = Vec::new();
        BufReader::new(&host).read_until(0, &mut order)?;
        let order = str::from_utf8(&order)?.trim_end_matches('\0');
        let (verb, argument) = order.split_once(' ').ok_or("an order has no argument")?;
        let complaint = worker.obey(verb, argument, &mut host).err().map(|error| error.to_string());
        host.write_all((complaint.unwrap_or_default() + "\0").as_bytes())?;
        if verb == "await-reset" {
            // Only a restore ends this read.
            let _ = host.read(&mut [0]);
            mark()?;
        }
    }
}

fn mark() -> io::Result<()> {
    io::stderr().write_all(&[MARK])
}

impl Worker {
    fn obey(&mut self, verb: &str, argument: &str, host: &mut File) -> Result {
        let buffer = &mut self.buffer.0;
        match verb {
            "await-reset" => {}
            "touch" => {
                let other_byte = self.touched.first().map_or(1, |byte| byte % 255 + 1);
                self.touched.clear();
                self.touched.resize(argument.parse::<usize>()? * MIB, other_byte);
            }
            "read" | "write" | "random-read" | "random-write" => {
                use_disk(verb, argument.parse()?, buffer)?;
            }
            "send" => (0..argument.parse()?).try_for_each(|_: usize| host.write_all(buffer))?,
            "receive" => {
                // The order's reader must not swallow the data.
                host.write_all(&[0])?;
                (0..argument.parse()?).try_for_each(|_: usize| host.read_exact(buffer))?;
            }
            "enter-image" => enter_image()?,
            "shell" => {
                let mut shell = Command::new("/bin/sh");
                shell.args(["-c", argument]).env("PATH", "/usr/bin").stdin(Stdio::null());
                let output = shell.output()?;
                if !output.status.success() {
                    Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)))?;
                }
            }
            _ => Err("there is no such order")?,
        }
        Ok(())
    }
}

/// Makes `count` requests, one at a time: of 1 MiB in order, or of one page all over the first 64 MiB.
fn use_disk(verb: &str, count: usize, buffer: &mut [u8]) -> io::Result<()> {
    const PAGES: usize = 64 * MIB / PAGE;
    /// Odd, so that no page comes twice.
    const STRIDE: usize = 10_125;
    let disk =
        File::options().read(true).write(true).custom_flags(sys::O_DIRECT).open("/dev/vdb")?;
    (0..count).try_for_each(|index| {
        let (offset, len) = match verb.starts_with("random") {
            true => (index * STRIDE % PAGES * PAGE, PAGE),
            false => (index * MIB, MIB),
        };
        match verb.ends_with("read") {
            true => disk.read_exact_at(&mut buffer[..len], offset as u64),
            false => disk.write_all_at(&buffer[..len], offset as u64),
        }
    })
}

/// Mounts a sandbox's root, without the overlay's options that only the recorder needs.
fn enter_image() -> io::Result<()> {
    mount(c"/dev/vda", c"/image", c"erofs", MS_RDONLY, c"")?;
    mount(c"/dev/vdb", c"/disk", c"ext4", MS_NOATIME, c"noinit_itable,no_prefetch_block_bitmaps")?;
    fs::create_dir("/disk/upper")?;
    fs::create_dir("/disk/work")?;
    let layers = c"lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work";
    mount(c"overlay", c"/new", c"overlay", MS_NOATIME, layers)?;
    chroot("/new")?;
    std::env::set_current_dir("/")?;
    mount(c"dev", c"/dev", c"devtmpfs", 0, c"")?;
    mount(c"proc", c"/proc", c"proc", 0, c"")
}
