//! Hires a persona from a shipped role, and has it work a shift.

use caged::{Engine, Isolation};
use caged_workforce::{PersonaSettings, Workforce};

#[tokio::main]
async fn main() -> Result<(), caged::Error> {
    let engine = Engine::open()?;
    let workforce = Workforce::open(&engine).await?;
    let persona = workforce.install("code-reviewer", None, PersonaSettings::default()).await?;
    let shift =
        workforce.new_shift(&persona.id, engine.sandbox().isolation(Isolation::Auto)).await?;
    let started = shift.task("Say what is in /workspace.").start().await?;
    println!("{}", workforce.wait(&started.shift.id).await?.output.unwrap_or_default());
    started.sandbox.destroy().await.map(drop)
}
