//! `caged backup` and `caged restore`.

use std::path::Path;

use anyhow::{Result, ensure};
use caged::Engine;

use crate::{home, text};

pub async fn backup(folder: &Path) -> Result<()> {
    let home = home::path()?;
    // Opening would make one, and a backup of that would pass for the real thing.
    ensure!(home.exists(), "{} does not exist; set CAGED_HOME to the state folder", home.display());
    let engine = Engine::open()?;
    engine.back_up(folder).await?;
    text::say(&format!("{} holds the backup, keys included; keep it private", folder.display()));
    if let count @ 1.. = engine.sandboxes().await?.len() {
        text::say(&format!(
            "it has snapshots, but not the disks of sandboxes ({count} now); to keep one's files, \
             run `caged snapshot create` first"
        ));
    }
    Ok(())
}

pub fn restore(folder: &Path) -> Result<()> {
    let engine = Engine::builder().restore(folder)?;
    text::say(&format!("restored into {}", engine.home().display()));
    Ok(())
}
