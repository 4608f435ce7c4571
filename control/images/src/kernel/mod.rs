//! Building the guest kernel.

mod embedded;
mod fragment;
mod source;

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, thread};

pub use self::embedded::has_embedded_kernel;
use self::fragment::FRAGMENT;
use self::source::Tarball;
use crate::build::{self, Build};
use crate::error::Context;
use crate::{Cache, Error, Progress, cache, tools};

const SHELF: &str = "kernels";
const VMLINUX: &str = "vmlinux";
/// The same kernel, compressed. It is kept for the tests of booting that format.
const BZIMAGE: &str = "bzImage";

static KEY: LazyLock<String> = LazyLock::new(|| cache::key(fragment::options(FRAGMENT)));

impl Cache {
    /// The guest kernel, an uncompressed `vmlinux`, if it has been built. Writes nothing.
    pub fn cached_kernel(&self) -> Option<PathBuf> {
        Some(self.dir().join(SHELF).join(&*KEY).join(VMLINUX)).filter(|kernel| kernel.is_file())
    }

    /// Returns the guest kernel, first building it if it is not cached. That takes minutes.
    ///
    /// The source is `tarball`, or else the distribution's `linux-source-6.12` package. With no
    /// `tarball`, a release unpacks the kernel that it carries instead.
    pub fn build_kernel(
        &self,
        tarball: Option<&Path>,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<PathBuf, Error> {
        let tarball = tarball.map(Tarball::open).transpose()?;
        if let Some(kernel) = self.cached_kernel() {
            return Ok(kernel);
        }
        let shelf = self.dir().join(SHELF);
        build::once(&shelf, &KEY, progress, |build| {
            if tarball.is_none() && has_embedded_kernel() {
                let unpacked = embedded::unpack(embedded::ARCHIVE, |name| build.output(name));
                return unpacked.context("unpack the kernel into", &shelf);
            }
            tools::require("build the guest kernel", tools::missing_kernel_tools())?;
            let tarball = tarball.map_or_else(|| Tarball::packaged(build, progress), Ok)?;
            let tree = Tree { build, dir: tarball.unpack(build, progress)? };
            tree.configure(progress)?;
            tree.compile(progress)?;
            tree.keep(VMLINUX, VMLINUX)?;
            tree.keep("arch/x86/boot/bzImage", BZIMAGE)?;
            tree.keep(".config", "config")
        })?;
        self.cached_kernel().ok_or_else(|| Error::DamagedEntry { path: shelf.join(&*KEY) })
    }
}

/// An unpacked kernel source tree.
struct Tree<'a> {
    build: &'a Build,
    dir: PathBuf,
}

impl Tree<'_> {
    fn configure(&self, progress: &dyn Fn(Progress<'_>)) -> Result<(), Error> {
        progress(Progress::Step("Configuring the guest kernel"));
        let path = self.dir.join(".config");
        self.build.run(self.make(&["tinyconfig"]), |_| {})?;
        // Of two lines about one option, Kconfig takes the later.
        let config = File::options().append(true).open(&path);
        config.and_then(|mut file| file.write_all(FRAGMENT.as_bytes())).context("write", &path)?;
        self.build.run(self.make(&["olddefconfig"]), |_| {})?;

        let config = fs::read_to_string(&path).context("read", &path)?;
        let options = fragment::rejected(FRAGMENT, &config);
        if !options.is_empty() {
            return Err(Error::OptionsRejected { options });
        }
        self.build.run(self.make(&["prepare"]), |_| {})
    }

    fn compile(&self, progress: &dyn Fn(Progress<'_>)) -> Result<(), Error> {
        progress(Progress::Step("Compiling the guest kernel"));
        // A dry run counts the work. It fails when it gets to linking, which no longer matters.
        let mut total = 0;
        let dry_run = self.make(&["--dry-run", "--keep-going", VMLINUX]);
        let _ = build::attempt(dry_run, |line| total += u64::from(compiles_a_file(line)))?;

        let mut done = 0;
        self.build.run(self.make(&[BZIMAGE]), |line| {
            if compiles_a_file(line) && done < total {
                done += 1;
                progress(Progress::Advance { done, total });
            }
        })
    }

    fn make(&self, arguments: &[&str]) -> Command {
        let jobs = thread::available_parallelism().map_or(1, NonZero::get);
        let mut make = self.build.tool("make");
        make.arg(format!("--jobs={jobs}")).args(arguments).current_dir(&self.dir);
        // Dozens of variables steer kbuild, and none of them is part of the cache key.
        make.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        make.env("TMPDIR", self.build.scratch()).env("ARCH", "x86_64");
        // Every guest can read these in `/proc/version`.
        make.env("KBUILD_BUILD_USER", "caged").env("KBUILD_BUILD_HOST", "caged");
        make
    }

    /// Copies a file into the cache entry, with the permissions of any new file.
    fn keep(&self, built: &str, name: &str) -> Result<(), Error> {
        let (from, to) = (self.dir.join(built), self.build.output(name));
        let mut source = File::open(&from).context("read", &from)?;
        let copy = File::create(&to).and_then(|mut file| io::copy(&mut source, &mut file));
        copy.map(drop).context("write", &to)
    }
}

/// Recognises kbuild's "  CC      init/main.o", and the `echo` of it in a dry run.
fn compiles_a_file(line: &str) -> bool {
    line.contains("  CC      ") || line.contains("  AS      ")
}
