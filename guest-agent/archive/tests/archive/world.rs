//! Overlays like those of the two isolations, and a way to compare them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::CString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use caged_archive::{Overlay, flatten};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use tempfile::TempDir;

/// Holds the path of a file that a test writes to once it has passed in its namespace.
const PROOF: &str = "CAGED_ARCHIVE_TEST_PROOF";

#[derive(Clone, Copy, PartialEq)]
pub enum Like {
    Container,
    /// It needs the host's real root.
    Vm,
}

/// Runs the calling test again in a mount namespace, and `body` there.
pub fn in_namespace(like: Like, body: impl FnOnce()) {
    if let Some(proof) = std::env::var_os(PROOF) {
        body();
        return fs::write(proof, "passed").unwrap();
    }
    let (proof, test) = (tempfile::NamedTempFile::new().unwrap(), std::thread::current());
    let output = Command::new("unshare")
        .args((like == Like::Container).then_some("--map-root-user"))
        .arg("--mount")
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", test.name().unwrap(), "--include-ignored"])
        .env(PROOF, proof.path())
        .output()
        .unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(fs::read(proof).unwrap() == b"passed", "{}", String::from_utf8_lossy(&said));
}

pub fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A new folder, filled by `script`.
pub fn folder(script: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    sh(folder.path(), script);
    folder
}

/// What GNU tar writes for `arguments`, in a folder that `script` has filled.
pub fn tar(script: &str, arguments: &str) -> Vec<u8> {
    let folder = folder(&format!("mkdir in; cd in; {script}; tar -cf ../tar {arguments}"));
    fs::read(folder.path().join("tar")).unwrap()
}

/// Feeds GNU tar an archive, about which it must have nothing to say. Returns its output.
pub fn untar(archive: &[u8], folder: &Path, arguments: &[&str]) -> String {
    let mut tar = Command::new("tar");
    tar.args(arguments).arg("-f-").current_dir(folder).env("LC_ALL", "C");
    let mut tar =
        tar.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = tar.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(archive));
        tar.wait_with_output().unwrap()
    });
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap()
}

pub fn names(archive: &[u8]) -> String {
    untar(archive, Path::new("/"), &["-t"]).lines().collect::<Vec<_>>().join(" ")
}

pub fn join(layers: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut joined = Vec::new();
    flatten(layers.len(), |layer| Ok(layers[layer].as_ref()), None, &mut joined).unwrap();
    joined
}

pub struct Sandbox {
    pub root: PathBuf,
    pub overlay: Overlay,
    pub index: Vec<u8>,
    _state: TempDir,
}

impl Sandbox {
    pub fn new(like: Like, image: &TempDir) -> Self {
        let state = folder("mkdir root upper work");
        let [root, upper, work] = ["root", "upper", "work"].map(|name| state.path().join(name));
        let features = match like {
            Like::Container => "userxattr,volatile",
            Like::Vm => "index=on,nfs_export=on,redirect_dir=on",
        };
        let [lower_at, upper_at, work_at] = [image.path(), &upper, &work].map(Path::display);
        let options =
            format!("lowerdir={lower_at},upperdir={upper_at},workdir={work_at},{features}");
        let options = CString::new(options).unwrap();
        mount("overlay", &root, "overlay", MountFlags::empty(), options.as_c_str()).unwrap();
        let open = |path: &Path| File::open(path).unwrap();
        let overlay = Overlay {
            root: open(&root),
            upper: open(&upper),
            image: open(image.path()),
            links: (like == Like::Vm).then(|| open(&work.join("index"))),
        };
        Self { root, overlay, index: Vec::new(), _state: state }
    }

    pub fn sh(&self, script: &str) -> String {
        sh(&self.root, script)
    }

    /// What has changed since the last call.
    pub fn pack(&mut self) -> Vec<u8> {
        let mut archive = Vec::new();
        self.index = self.overlay.pack(&self.index, &HashSet::new(), &mut archive).unwrap();
        archive
    }

    pub fn unpack(&self, archive: &[u8]) {
        self.overlay.unpack(archive, &[]).unwrap();
    }

    pub fn files(&self) -> Files {
        describe(&self.root)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        unmount(&self.root, UnmountFlags::DETACH).unwrap();
    }
}

pub type Files = BTreeSet<String>;

#[track_caller]
pub fn assert_same(got: &Files, wanted: &Files) {
    let (extra, missing) = (got - wanted, wanted - got);
    assert!(got == wanted, "extra: {extra:#?}\nmissing: {missing:#?}");
}

/// All that an archive should keep of each path under `root`. Of a file, it reads the first MiB.
pub fn describe(root: &Path) -> Files {
    let (mut paths, mut pending) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let metadata = entry.path().symlink_metadata().unwrap();
            pending.extend(metadata.is_dir().then(|| entry.path()));
            paths.insert(entry.path(), metadata);
        }
    }
    let mut first_names = HashMap::new();
    let describe = |(path, it): (PathBuf, fs::Metadata)| {
        let name = path.strip_prefix(root).unwrap().to_owned();
        let (mode, owner, time) = (it.mode(), (it.uid(), it.gid()), (it.mtime(), it.mtime_nsec()));
        let mut text = format!("{mode:o} {owner:?} {time:?} {} {:?}", it.rdev(), xattrs(&path));
        if !it.is_dir() {
            let first = first_names.entry((it.dev(), it.ino())).or_insert(name.clone());
            text += &format!(" {} {first:?} {:?}", it.len(), path.read_link().ok());
        }
        if it.is_file() {
            let (mut contents, mut hasher) = (Vec::new(), DefaultHasher::new());
            File::open(&path).unwrap().take(1 << 20).read_to_end(&mut contents).unwrap();
            contents.hash(&mut hasher);
            text += &format!(" {:x}", hasher.finish());
        }
        format!("{name:?} {text}")
    };
    paths.into_iter().map(describe).collect()
}

fn xattrs(path: &Path) -> BTreeMap<String, String> {
    let mut names = [0; 4096];
    let len = rustix::fs::llistxattr(path, &mut names).unwrap();
    let read = |name: &[u8]| {
        let mut value = [0; 4096];
        let len = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        (name.escape_ascii().to_string(), value[..len].escape_ascii().to_string())
    };
    names[..len].split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(read).collect()
}
