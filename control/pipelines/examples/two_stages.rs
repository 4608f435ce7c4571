//! Hands a file from one sandbox to the next.

use caged::{Engine, Isolation};
use caged_pipelines::{Pipelines, RunInput};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pipelines = Pipelines::open(&Engine::open()?)?;
    let definition = json!({ "name": "hello", "stages": [
        { "name": "write", "command": "echo hi > note",
          "outputs": { "artifacts": { "note": "note" } } },
        { "name": "read", "command": "cat note", "depends_on": ["write"],
          "inputs": { "artifacts": { "note": "." } } },
    ]});
    pipelines.save(serde_json::from_value(definition)?).await?;
    let run = pipelines.start("hello", RunInput::default()).await?;
    let run = pipelines.drive(Isolation::Auto, pipelines.wait("hello", &run.id)).await??;
    println!("{}, for ${}", run.status, run.cost);
    Ok(())
}
