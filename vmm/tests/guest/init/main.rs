//! Connects to the host on vsock port 1, and carries out one command per line. If the
//! connection is reset, as by a restore, it connects again.
//!
//! Each answer is a byte (1 for success), a 32-bit length, and the result or the error's text.
//! Connections to port 7 get back what they send.

mod held;
mod sys;

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use held::Held;

fn main() -> io::Result<()> {
    let mut host = sys::connect(1)?;
    for (kind, target) in [(c"devtmpfs", c"/dev"), (c"proc", c"/proc"), (c"sysfs", c"/sys")] {
        sys::mount_new(kind, kind, target)?;
    }
    let listener = sys::listen(7)?;
    thread::spawn(move || {
        while let Ok(stream) = sys::accept_from(&listener) {
            thread::spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });

    let mut held = Held::default();
    while serve(&host, &mut held).is_err() {
        host = sys::connect(1)?;
    }
    Ok(())
}

fn serve(mut host: &File, held: &mut Held) -> io::Result<()> {
    let mut commands = BufReader::new(host);
    loop {
        let mut line = String::new();
        commands.read_line(&mut line)?;
        let words: Vec<_> = line.split_whitespace().collect();
        if matches!(words[..], [] | ["exit"]) {
            return Ok(());
        }
        let (ok, answer) = match run(&words, &mut commands, held) {
            Ok(answer) => (1, answer),
            Err(error) => (0, error.to_string().into_bytes()),
        };
        host.write_all(&[&[ok][..], &(answer.len() as u32).to_le_bytes(), &answer].concat())?;
    }
}

fn run(words: &[&str], input: &mut impl Read, held: &mut Held) -> io::Result<Vec<u8>> {
    let number = |word: &str| word.parse::<u64>().map_err(io::Error::other);
    let open = |path| File::options().read(true).write(true).custom_flags(sys::O_SYNC).open(path);
    let mut answer = Vec::new();
    match *words {
        ["cat", path] => answer = fs::read(path)?,
        ["read", path, offset, len] => {
            answer.resize(number(len)? as usize, 0);
            let mut file = File::open(path)?;
            match number(offset)? {
                0 => file.read_exact(&mut answer)?,
                offset => file.read_exact_at(&mut answer, offset)?,
            }
        }
        ["write", path, offset, len] => {
            let mut data = vec![0; number(len)? as usize];
            input.read_exact(&mut data)?;
            open(path)?.write_all_at(&data, number(offset)?)?;
        }
        [request @ ("discard" | "zero"), path, offset, len] => {
            let request = if request == "zero" { sys::BLKZEROOUT } else { sys::BLKDISCARD };
            sys::range_ioctl(&open(path)?, request, [number(offset)?, number(len)?])?;
        }
        ["run-on", cpu] => answer = sys::move_to_cpu(number(cpu)?)?.to_string().into_bytes(),
        ["time"] => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).map_err(io::Error::other)?;
            answer = now.as_micros().to_string().into_bytes();
        }
        ["connect", port] => drop(sys::connect(number(port)? as u32)?),
        ["fill", mib, mark] => held.fill(number(mib)? as usize, number(mark)?),
        ["marks"] => answer = held.marks().into_bytes(),
        ["keep-open", path] => held.file = Some(File::open(path)?),
        ["sleeper", millis] => held.start_sleeper(Duration::from_millis(number(millis)?)),
        ["hold-vector"] => held.hold_vector()?,
        ["join"] => answer = held.join().to_string().into_bytes(),
        ["mount-folder", tag, path] => {
            sys::mount_new(&CString::new(tag)?, c"virtiofs", &CString::new(path)?)?
        }
        ["reboot"] => sys::restart()?,
        _ => return Err(io::ErrorKind::Unsupported.into()),
    }
    Ok(answer)
}
