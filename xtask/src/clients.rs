//! Installs the clients that the server is tested with: the published ones, ours, and a browser's driver.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub fn install_published() -> Result<PathBuf> {
    pip_install("tests/sdk/requirements.txt", "python-sdk")
}

pub fn install_fuzzer() -> Result<PathBuf> {
    pip_install("control/cli/benches/soak/requirements.txt", "python-fuzzer")
}

/// Returns the folder for `PYTHONPATH`. It lies beside this program, and so goes with a clean.
fn pip_install(requirements: &str, folder: &str) -> Result<PathBuf> {
    let wanted = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(requirements);
    let folder = env::current_exe()?.with_file_name(folder);
    let installed = folder.join("requirements.txt");
    if fs::read(&installed).ok() != Some(fs::read(&wanted)?) {
        eprintln!("Installing {requirements}");
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--upgrade", "--target"]).arg(&folder);
        let status =
            pip.arg("--requirement").arg(&wanted).status().context("cannot run python3")?;
        ensure!(status.success(), "pip cannot install {requirements}");
        fs::copy(wanted, installed)?;
    }
    Ok(folder)
}

/// Builds our packages, and installs them where nothing of the checkout can stand in for them.
pub fn install_ours(cache: &Path) -> Result<PathBuf> {
    let folder = cache.with_file_name("caged-test-clients");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../sdk/install");
    let status = Command::new(script).arg(&folder).status().context("cannot run sdk/install")?;
    ensure!(status.success(), "the SDKs cannot be built and installed");
    Ok(folder)
}

/// Installs what the dashboard's tests import, if the lock file is newer than the last install.
pub fn install_browser_driver() -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../control/dashboard");
    let written = |file| folder.join(file).metadata().and_then(|it| it.modified()).ok();
    if written("node_modules/.package-lock.json") < written("package-lock.json") {
        let status = Command::new("npm").args(["ci", "--silent"]).current_dir(&folder).status();
        ensure!(status.context("cannot run npm")?.success(), "npm cannot install Playwright");
    }
    Ok(())
}
