//! A cache in an awkward place, and ways to build into it from another process.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use caged_images::{Cache, Image};
use tempfile::TempDir;

const ROOT_VARIABLE: &str = "CAGED_IMAGES_TEST_ROOT";

pub struct Fixture {
    root: PathBuf,
    _owner: Option<TempDir>,
}

impl Fixture {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { root: dir.path().to_owned(), _owner: Some(dir) }
    }

    /// In a process started by [`Fixture::spawn`], the fixture that started it.
    pub fn of_parent() -> Option<Self> {
        env::var_os(ROOT_VARIABLE).map(|root| Self { root: root.into(), _owner: None })
    }

    /// Runs the current test again in a process group of its own, with `bin` first on its `PATH`.
    pub fn spawn(&self) -> Child {
        self.again().stdout(Stdio::null()).spawn().unwrap()
    }

    /// Like [`Fixture::spawn`], with more variables. The test must pass there.
    pub fn run_again(&self, variables: &[(&str, &str)]) {
        let output = self.again().envs(variables.iter().copied()).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    }

    fn again(&self) -> Command {
        let path = format!("{}:{}", self.path("bin").display(), env::var("PATH").unwrap());
        let mut test = Command::new(env::current_exe().unwrap());
        test.args(["--exact", thread::current().name().unwrap()])
            .env(ROOT_VARIABLE, &self.root)
            .env("PATH", path)
            .env("DOCKER_CONFIG", self.path("docker"))
            .process_group(0);
        test
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn cache(&self) -> Cache {
        Cache::new(self.path("a cache: it's $here")).with_mirror("none")
    }

    /// The names in one of the cache's directories, hidden ones too.
    pub fn shelf(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.cache().dir().join(name)).into_iter().flatten();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    /// Runs a shell script, which must succeed, in the fixture's directory.
    pub fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.root).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Waits for a stand-in to write a line to the file `name`, and returns all of its lines.
    pub fn lines(&self, name: &str) -> Vec<String> {
        let read = || fs::read_to_string(self.path(name)).unwrap_or_default();
        eventually(name, || read().ends_with('\n'));
        read().lines().map(str::to_owned).collect()
    }
}

/// A file of `image`, as GNU tar sees it.
pub fn read(image: &Image, path: &str) -> String {
    let output = Command::new("tar").arg("xOf").arg(image.tar()).arg(format!("./{path}")).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

pub fn eventually(what: &str, condition: impl Fn() -> bool) {
    for _ in 0..3000 {
        if condition() {
            return;
        }
        thread::sleep(Duration::from_millis(20));
    }
    panic!("gave up waiting for {what}");
}

pub fn is_running(pid: &str) -> bool {
    // A zombie has no executable.
    Path::new("/proc").join(pid).join("exe").exists()
}
