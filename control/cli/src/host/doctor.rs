//! `caged doctor`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use caged::{Check, Engine, Health};

use crate::text;

/// Fails if `caged run` would.
pub async fn doctor(engine: &Engine, json: bool, out: &mut impl Write) -> Result<ExitCode> {
    let checks = engine.doctor().await?;
    if json {
        text::write_json(out, &checks)?;
    } else {
        text::write_table(out, &checks.iter().map(row).collect::<Vec<_>>())?;
    }
    let broken = checks.iter().any(|check| check.health == Health::Error);
    Ok(if broken { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn row(check: &Check) -> [String; 3] {
    let health = match check.health {
        Health::Ok => "ok",
        Health::Error => "error",
        _ => "warning",
    };
    [health, check.name, &check.detail].map(String::from)
}
