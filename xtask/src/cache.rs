//! Filling the cache ahead of tests, benchmarks and the lab.

use std::cell::Cell;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use caged_images::{Cache, Image, Progress};

pub fn open() -> Result<Cache> {
    let dir = caged_images::default_cache_dir().context("set CAGED_CACHE or HOME")?;
    // Tests and the lab run in other directories.
    Ok(Cache::new(path::absolute(dir)?))
}

pub fn kernel(cache: &Cache) -> Result<PathBuf> {
    Ok(cache.build_kernel(None, &reporter())?)
}

pub fn template(cache: &Cache) -> Result<Image> {
    Ok(cache.template("minimal", &reporter())?)
}

pub fn desktop(cache: &Cache) -> Result<Image> {
    Ok(cache.template("desktop", &reporter())?)
}

/// The image with the real programs that tests run. They share one, since each takes minutes to build.
pub fn tools(cache: &Cache) -> Result<Image> {
    let packages = &[
        // `tests/conformance/docker.rs`
        "busybox-static",
        "docker-cli",
        "docker.io",
        // `tests/network`
        "default-jre-headless",
        "nodejs",
        "python3-httpx",
        "python3-requests",
        // `tests/trust`
        "python-is-python3",
        "python3-pip",
        "python3-venv",
    ];
    Ok(cache.template_with("test-tools", packages, &reporter())?)
}

/// What a microVM boots, in the cache.
pub struct Guest {
    cache: Cache,
    kernel: PathBuf,
    image: Image,
}

impl Guest {
    pub fn prepare() -> Result<Self> {
        let cache = open()?;
        Ok(Self { image: template(&cache)?, kernel: kernel(&cache)?, cache })
    }

    pub fn variables(&self) -> [(&'static str, &Path); 3] {
        [
            ("CAGED_CACHE", self.cache.dir()),
            ("CAGED_IMAGE_MIRROR", Path::new("none")),
            ("CAGED_TEST_KERNEL", &self.kernel),
        ]
    }

    pub fn kernel_dir(&self) -> &Path {
        self.kernel.parent().expect("a cached file is in its entry")
    }

    pub fn template_dir(&self) -> &Path {
        self.image.tar().parent().expect("a cached file is in its entry")
    }
}

/// Prints each step, and each fifth of one.
fn reporter() -> impl Fn(Progress<'_>) {
    let shown = Cell::new(0);
    move |progress| match progress {
        Progress::Step(step) => {
            shown.set(0);
            eprintln!("{step}");
        }
        Progress::Advance { done, total } => {
            let percent = done * 100 / total.max(1);
            if percent >= shown.get() + 20 {
                shown.set(percent);
                eprintln!("  {percent}%");
            }
        }
    }
}
