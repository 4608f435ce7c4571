//! An image with all that makes flattening hard, on a few of the host's programs.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

const PROGRAMS: [&str; 4] = ["/bin/find", "/bin/sh", "/bin/tail", "/bin/tar"];

struct Layer(Builder<Vec<u8>>);

impl Layer {
    fn new() -> Self {
        Self(Builder::new(Vec::new()))
    }

    fn header(kind: EntryType, mode: u32) -> Header {
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(0);
        header
    }

    fn file_with_mode(mut self, path: &str, mode: u32, data: &[u8]) -> Self {
        let mut header = Self::header(EntryType::Regular, mode);
        header.set_size(data.len() as u64);
        self.0.append_data(&mut header, path, data).unwrap();
        self
    }

    fn file(self, path: &str, text: &str) -> Self {
        self.file_with_mode(path, 0o644, text.as_bytes())
    }

    fn link(mut self, kind: EntryType, path: &str, target: &str) -> Self {
        self.0.append_link(&mut Self::header(kind, 0o777), path, target).unwrap();
        self
    }

    /// Adds PAX records to the next entry.
    fn pax(mut self, records: &[(&str, &str)]) -> Self {
        let records = records.iter().map(|(key, value)| (*key, value.as_bytes()));
        self.0.append_pax_extensions(records).unwrap();
        self
    }
}

fn system() -> Layer {
    let libraries = Command::new("ldd").args(PROGRAMS).output().unwrap().stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    let paths = libraries.split([' ', '\t', '\n', ':']).filter(|word| word.starts_with('/'));
    let copy = |layer: Layer, path: &str| {
        layer.file_with_mode(&path[1..], 0o755, &fs::read(path).unwrap())
    };
    (paths.collect::<BTreeSet<_>>().into_iter().fold(Layer::new(), copy))
        .file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:2000::/tmp:/bin/sh\n")
        .file("etc/group", "root:x:0:\nstaff:x:2000:\n")
}

fn lower() -> Layer {
    Layer::new()
        .file("case/deleted", "")
        .file("case/opaque/old", "")
        .file("case/replaced", "old")
        .link(EntryType::Link, "case/linked-below", "case/replaced")
        .link(EntryType::Symlink, "case/link", "/case/real")
        .file_with_mode("case/execute-only", 0o111, b"secret")
        .pax(&[("SCHILY.xattr.user.note", "two\nlines"), ("uid", "7"), ("gid", "8")])
        .file("case/marked", "")
        // Neither of these can be given to a container, and neither may stop its start.
        .pax(&[("SCHILY.xattr.trusted.note", "x"), ("uid", "100000")])
        .file("foreign", "")
}

fn upper() -> Layer {
    Layer::new()
        .file("case/.wh.deleted", "")
        .file("case/opaque/new", "")
        .file("case/opaque/.wh..wh..opq", "")
        .link(EntryType::Link, "case/linked-above", "case/replaced")
        .file("case/replaced", "new")
        .file("case/link/child", "child")
        // A hole of 2 GiB, then four bytes.
        .pax(&[("GNU.sparse.major", "1"), ("GNU.sparse.realsize", "2147483652")])
        .file("case/large", &format!("{:\0<512}tail", "1\n2147483648\n4\n"))
}

/// Writes the image to `dir`, as an OCI layout.
pub fn write_layout(dir: &Path) {
    fs::create_dir_all(dir.join("blobs/sha256")).unwrap();
    let blob = |bytes: &[u8]| -> Value {
        let hex = hex::encode(Sha256::digest(bytes));
        fs::write(dir.join("blobs/sha256").join(&hex), bytes).unwrap();
        json!({"digest": format!("sha256:{hex}"), "size": bytes.len()})
    };
    let layers = [system(), lower(), upper()].map(|layer| blob(&layer.0.into_inner().unwrap()));
    let config = json!({
        "os": "linux",
        "architecture": "amd64",
        "config": {"Env": ["GREETING=hello there"], "User": "app"},
        "rootfs": {"type": "layers", "diff_ids": layers.each_ref().map(|layer| &layer["digest"])},
    });
    let config = blob(config.to_string().as_bytes());
    let manifest = json!({"schemaVersion": 2, "config": config, "layers": layers});
    let index = json!({"schemaVersion": 2, "manifests": [blob(manifest.to_string().as_bytes())]});
    fs::write(dir.join("index.json"), index.to_string()).unwrap();
    fs::write(dir.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
}
