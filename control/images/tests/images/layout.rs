//! A small image as an OCI layout, for skopeo to push and to convert.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use caged_images::Image;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::fixture::read;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(text.len() as u64);
        tar.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

pub struct Layout(pub PathBuf);

impl Layout {
    /// The sample image, for two platforms.
    pub fn sample(dir: PathBuf) -> Self {
        let layout = Self(dir);
        let platforms = ["arm64", "amd64"].map(|architecture| {
            let mut image = layout.image(architecture);
            image["platform"] = json!({"os": "linux", "architecture": architecture});
            image
        });
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": platforms});
        layout.list(&[layout.blob(INDEX, index.to_string().as_bytes())]);
        layout
    }

    /// Stores the sample image for one platform, and returns its descriptor.
    pub fn image(&self, architecture: &str) -> Value {
        let tars = [
            tar(&[("etc/kept", "lower"), ("etc/gone", "lower"), ("etc/platform", "lower")]),
            tar(&[("etc/.wh.gone", ""), ("etc/platform", architecture)]),
        ];
        let config = json!({
            "os": "linux",
            "architecture": architecture,
            "config": {"Env": ["PATH=/opt/bin", "FLAGS=a=b", "UNSET"], "User": "app:staff"},
            "rootfs": {"type": "layers", "diff_ids": tars.each_ref().map(|tar| digest(tar))},
        });
        let layers = tars.map(|tar| {
            let mut gzip = GzEncoder::new(Vec::new(), flate2::Compression::default());
            gzip.write_all(&tar).unwrap();
            self.blob("application/vnd.oci.image.layer.v1.tar+gzip", &gzip.finish().unwrap())
        });
        let config =
            self.blob("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes());
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
        self.blob(MANIFEST, manifest.to_string().as_bytes())
    }

    pub fn list(&self, manifests: &[Value]) {
        fs::write(self.0.join("oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#).unwrap();
        let index = json!({"schemaVersion": 2, "manifests": manifests});
        fs::write(self.0.join("index.json"), index.to_string()).unwrap();
    }

    /// The descriptors of all that makes the amd64 image: manifest, configuration and layers.
    pub fn parts(&self) -> [Value; 4] {
        let descriptor = self.image("amd64");
        let manifest: Value =
            serde_json::from_slice(&fs::read(self.0.join(path(&descriptor))).unwrap()).unwrap();
        [&descriptor, &manifest["config"], &manifest["layers"][0], &manifest["layers"][1]]
            .map(Value::clone)
    }

    fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        let blob = json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()});
        fs::create_dir_all(self.0.join("blobs/sha256")).unwrap();
        fs::write(self.0.join(path(&blob)), bytes).unwrap();
        blob
    }
}

pub fn hex_of(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap().trim_start_matches("sha256:")
}

/// Where a blob is in its layout.
pub fn path(descriptor: &Value) -> String {
    format!("blobs/sha256/{}", hex_of(descriptor))
}

/// Runs `check` while one byte of `file` is wrong. In JSON, that leaves it well-formed.
pub fn while_damaged(file: &Path, check: impl FnOnce()) {
    let whole = fs::read(file).unwrap();
    let mut damaged = whole.clone();
    let digest = whole.windows(7).position(|bytes| bytes == b"sha256:").map(|start| start + 7);
    let byte = &mut damaged[digest.unwrap_or(whole.len() / 2)];
    *byte = if *byte == b'0' { b'1' } else { b'0' };
    fs::write(file, damaged).unwrap();
    check();
    fs::write(file, whole).unwrap();
}

#[track_caller]
pub fn assert_is_sample(image: &Image) {
    let files = ["etc/kept", "etc/gone", "etc/platform"].map(|path| read(image, path));
    assert_eq!(files, ["lower", "", "amd64"]);
    assert_eq!(image.env(), [("PATH".into(), "/opt/bin".into()), ("FLAGS".into(), "a=b".into())]);
    assert_eq!(image.user(), Some("app:staff"));
}
