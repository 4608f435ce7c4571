//! The state folder, which the engine finds by the same rule.

use std::env;
use std::fs::DirBuilder;
use std::path::{self, PathBuf};

use anyhow::{Context, Result};

/// `CAGED_HOME`, or else `caged` in the user's XDG state folder. It is absolute.
pub fn path() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let path = variable("CAGED_HOME").or_else(|| {
        let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
        Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("caged"))
    });
    let path = path.context("there is no home folder to keep state in; set CAGED_HOME")?;
    path::absolute(path).context("cannot find the state folder; make CAGED_HOME absolute")
}

/// Makes it, for this user alone, unless it exists.
pub fn create() -> Result<PathBuf> {
    let (path, mut builder) = (path()?, DirBuilder::new());
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let created = builder.recursive(true).create(&path);
    created.with_context(|| format!("cannot create the state folder {}", path.display()))?;
    Ok(path)
}
